#include "ops/encode_bundle.h"

#include <float.h>
#include <math.h>

#include "swiglu.h"

/* So that no column is given up altogether for one with huge inputs, and a block of columns that
 * the samples never used counts evenly. */
#define LEAST_IMPORTANCE 0x1p-14f

void swiglu_load_values(bundle *weights, const float *values, size_t groups) {
    weights->groups = groups;
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        for (size_t i = 0; i < GROUP_LENGTH; i++)
            weights->value[i][g] = g < groups ? values[g * GROUP_LENGTH + i] : 0;
    }
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        float least = 0, most = -INFINITY;
#pragma GCC unroll 32
        for (size_t i = 0; i < GROUP_LENGTH; i++) {
            least = lesser(weights->value[i][g], least);
            most = greater(weights->value[i][g], most);
        }
        weights->least[g] = least;
        weights->most[g] = most;
    }
}

void swiglu_load_importance(bundle *weights, size_t first_group, size_t groups,
                            const float *importance) {
    float largest = FLT_MIN;
    for (size_t i = 0; i < groups * GROUP_LENGTH; i++) largest = greater(importance[i], largest);
    for (size_t g = 0; g < groups; g++) {
        for (size_t i = 0; i < GROUP_LENGTH; i++) {
            weights->importance[i][first_group + g] =
                greater(importance[g * GROUP_LENGTH + i] / largest, LEAST_IMPORTANCE);
        }
    }
}

/* A step of zero leaves one value, whichever level is chosen. */
static float inverse_of(float step) { return 1 / copysignf(greater(fabsf(step), 0x1p-60f), step); }

__attribute__((always_inline)) static inline void add_up_moments(const bundle *restrict weights,
                                                                 const grid *restrict trial,
                                                                 moments *restrict sums,
                                                                 bool with_offsets) {
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        const float step = trial->step[g], inverse = inverse_of(step);
        float rr = 0, rq = 0, qq = 0, r_sum = 0, q_sum = 0;
#pragma GCC unroll 32
        for (size_t i = 0; i < GROUP_LENGTH; i++) {
            const float x = weights->value[i][g] + (with_offsets ? trial->offset[g] : -0.0f);
            const float q = nearest_level(x * inverse, trial->lowest, trial->highest);
            const float r = x - step * q;
            const float weighted_r = weights->importance[i][g] * r;
            const float weighted_q = weights->importance[i][g] * q;
            rr += weighted_r * r;
            rq += weighted_r * q;
            qq += weighted_q * q;
            r_sum += weighted_r;
            q_sum += weighted_q;
        }
        sums->rr[g] = rr;
        sums->rq[g] = rq;
        sums->qq[g] = qq;
        if (with_offsets) {
            sums->r[g] = r_sum;
            sums->q[g] = q_sum;
        }
    }
}

void swiglu_measure_grid(const bundle *weights, const grid *trial, moments *sums) {
    add_up_moments(weights, trial, sums, true);
}

void swiglu_measure_steps(const bundle *weights, const grid *trial, moments *sums) {
    add_up_moments(weights, trial, sums, false);
}

void swiglu_nearest_levels(const bundle *weights, const grid *chosen,
                           int8_t levels[GROUP_LENGTH][BUNDLE_GROUPS]) {
    const grid local = *chosen; /* which the stores cannot alias */
    float inverse[BUNDLE_GROUPS];
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) inverse[g] = inverse_of(local.step[g]);
    for (size_t i = 0; i < GROUP_LENGTH; i++) {
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
            const float position = (weights->value[i][g] + local.offset[g]) * inverse[g];
            levels[i][g] = (int8_t)nearest_level(position, local.lowest, local.highest);
        }
    }
}

void swiglu_round_to_f16(size_t n, float *values) {
    uint16_t shorts[BUNDLE_GROUPS];
    for (size_t i = 0; i < n; i++) values[i] = lesser(greater(values[i], -F16_MAX), F16_MAX);
    swiglu_f32_to_f16(n, values, shorts);
    swiglu_f16_to_f32(n, shorts, values);
}

void swiglu_store_f16(float value, uint8_t *bytes) {
    uint16_t f16 = 0;
    swiglu_f32_to_f16(1, &value, &f16);
    bytes[0] = (uint8_t)f16;
    bytes[1] = (uint8_t)(f16 >> 8);
}
