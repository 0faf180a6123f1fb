/* Q4_K: a bundle is one block. Each group's step and offset are 6-bit multiples of two f16 units.
 *
 * The search first fits steps and offsets as if they were free. It then takes the units from the
 * largest of them, tries the multiples near each, and fits the units to the multiples it chose. */
#include <math.h>

#include "ops/encode_bundle.h"

#define TOP_LEVEL 15.0f
#define TOP_MULTIPLE 63.0f
#define TINY 1e-15f /* keeps a divisor above zero */

/* The best grid so far, group by group. */
typedef struct fit {
    grid grid;
    float error[BUNDLE_GROUPS];
} fit;

enum { STEP, OFFSET };

typedef struct block {
    float unit[2];
    float multiple[2][BUNDLE_GROUPS];
    float error[BUNDLE_GROUPS];
} block;

/* What least squares needs to correct a step and an offset, or their units. */
typedef struct normal_equations {
    float qq, q, ones, rq, r;
} normal_equations;

static float offset_change(const normal_equations *sums) {
    /* The damping picks one answer where many fit, as when all levels are equal. */
    const float qq = sums->qq * 1.0001f + TINY, ones = sums->ones * 1.0001f + TINY;
    return (sums->rq * sums->q - sums->r * qq) / (qq * ones - sums->q * sums->q);
}

/* It makes up for what limits and rounding did to the offset's. */
static float step_change(const normal_equations *sums, float change_of_offset) {
    return (sums->rq + change_of_offset * sums->q) / (sums->qq + TINY);
}

static void try_grid(const bundle *weights, const float *mass, grid trial, fit *best) {
    moments sums;
    swiglu_measure_grid(weights, &trial, &sums);
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        const normal_equations group = {sums.qq[g], sums.q[g], mass[g], sums.rq[g], sums.r[g]};
        /* Neither the offset nor the step may go below zero. */
        const float dm = greater(offset_change(&group), -trial.offset[g]);
        const float ds = greater(step_change(&group, dm), -trial.step[g]);
        const float error = sums.rr[g] + ds * (ds * sums.qq[g] - 2 * sums.rq[g]) +
                            dm * (dm * mass[g] + 2 * (sums.r[g] - ds * sums.q[g]));
        /* Near ties go to the earlier trial, so that like groups get like grids. */
        const bool better =
            error + 1e-5f * mass[g] * trial.step[g] * trial.step[g] < best->error[g];
        best->grid.step[g] = better ? trial.step[g] + ds : best->grid.step[g];
        best->grid.offset[g] = better ? trial.offset[g] + dm : best->grid.offset[g];
        best->error[g] = better ? error : best->error[g];
    }
}

static grid fit_freely(const bundle *weights, const float *mass) {
    /* How many levels a group's least or greatest value may lie beyond the grid's end. */
    static const float overhangs[] = {0, 0.35f, -0.35f, 0.7f, -1, 1.2f, -0.65f};
    const size_t count = weights->calibrated ? 7 : 5;
    fit best = {.grid = {.highest = TOP_LEVEL}};
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) best.error[g] = INFINITY;
    for (size_t t = 0; t < count * count; t++) {
        const float below = overhangs[t / count], above = overhangs[t % count];
        grid trial = {.highest = TOP_LEVEL};
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
            trial.step[g] = (weights->most[g] - weights->least[g]) / (TOP_LEVEL + below + above);
            trial.offset[g] = greater(-weights->least[g] - below * trial.step[g], 0);
        }
        try_grid(weights, mass, trial, &best);
    }
    try_grid(weights, mass, best.grid, &best);
    return best.grid;
}

static grid grid_of(const block *coded) {
    grid result = {.highest = TOP_LEVEL};
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        result.step[g] = coded->unit[STEP] * coded->multiple[STEP][g];
        result.offset[g] = coded->unit[OFFSET] * coded->multiple[OFFSET][g];
    }
    return result;
}

static float total_error(const block *coded) {
    float total = 0;
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) total += coded->error[g];
    return total;
}

/* A group with a small multiple has a step far from its ideal one, so each step is tried with the
 * offsets that keep the grid's middle in place. */
static block choose_multiples(const bundle *weights, const grid *ideal, const float unit[2]) {
    block best = {.unit = {unit[STEP], unit[OFFSET]}};
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) best.error[g] = INFINITY;
    for (int t = 0; t < 9; t++) {
        const int step_shift = t / 3 - 1, offset_shift = t % 3 - 1;
        block trial = best;
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
            const float steps =
                nearest_level(ideal->step[g] / unit[STEP] + (float)step_shift, 0, TOP_MULTIPLE);
            const float offset =
                ideal->offset[g] + (steps * unit[STEP] - ideal->step[g]) * (TOP_LEVEL / 2);
            trial.multiple[STEP][g] = steps;
            trial.multiple[OFFSET][g] =
                nearest_level(offset / unit[OFFSET] + (float)offset_shift, 0, TOP_MULTIPLE);
        }
        const grid levels = grid_of(&trial);
        moments sums;
        swiglu_measure_grid(weights, &levels, &sums);
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
            if (sums.rr[g] >= best.error[g]) continue;
            best.error[g] = sums.rr[g];
            best.multiple[STEP][g] = trial.multiple[STEP][g];
            best.multiple[OFFSET][g] = trial.multiple[OFFSET][g];
        }
    }
    return best;
}

static float to_unit(float value) {
    value = greater(value, F16_MIN);
    swiglu_round_to_f16(1, &value);
    return value;
}

static float first_unit(const float *ideal) {
    float largest = 0;
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) largest = greater(ideal[g], largest);
    const float unit = to_unit(largest / TOP_MULTIPLE);
    /* Among f16's subnormals, rounding down can leave the largest far out of reach. */
    return unit * (TOP_MULTIPLE + 0.5f) < largest ? to_unit(unit + F16_MIN) : unit;
}

static void refit_units(const bundle *weights, const float *mass, block *best) {
    grid levels = grid_of(best);
    moments sums;
    swiglu_measure_grid(weights, &levels, &sums);
    normal_equations total = {0};
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        const float steps = best->multiple[STEP][g], offsets = best->multiple[OFFSET][g];
        total.qq += steps * steps * sums.qq[g];
        total.q += steps * offsets * sums.q[g];
        total.ones += offsets * offsets * mass[g];
        total.rq += steps * sums.rq[g];
        total.r += offsets * sums.r[g];
    }
    block trial = *best;
    trial.unit[OFFSET] = to_unit(best->unit[OFFSET] + offset_change(&total));
    const float change = step_change(&total, trial.unit[OFFSET] - best->unit[OFFSET]);
    trial.unit[STEP] = to_unit(best->unit[STEP] + change);

    levels = grid_of(&trial);
    swiglu_measure_grid(weights, &levels, &sums);
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) trial.error[g] = sums.rr[g];
    if (total_error(&trial) < total_error(best)) *best = trial;
}

static block choose_block(const bundle *weights) {
    float mass[BUNDLE_GROUPS] = {0};
    for (size_t i = 0; i < GROUP_LENGTH; i++)
        for (size_t g = 0; g < BUNDLE_GROUPS; g++) mass[g] += weights->importance[i][g];
    const grid ideal = fit_freely(weights, mass);
    const float unit[2] = {first_unit(ideal.step), first_unit(ideal.offset)};
    block best = choose_multiples(weights, &ideal, unit);
    refit_units(weights, mass, &best);
    return best;
}

/* Groups 0 to 3 have a byte for each multiple. Groups 4 to 7 share a byte for their low four bits,
 * and keep their top two bits above those of the first four. */
static void store_multiples(const block *coded, uint8_t *bytes) {
    for (size_t g = 0; g < 4; g++) {
        const unsigned steps = (unsigned)coded->multiple[STEP][g + 4];
        const unsigned offsets = (unsigned)coded->multiple[OFFSET][g + 4];
        bytes[g] = (uint8_t)((unsigned)coded->multiple[STEP][g] | steps >> 4 << 6);
        bytes[g + 4] = (uint8_t)((unsigned)coded->multiple[OFFSET][g] | offsets >> 4 << 6);
        bytes[g + 8] = (uint8_t)((steps & 15) | (offsets & 15) << 4);
    }
}

void swiglu_encode_q4_k(const bundle *weights, uint8_t *bytes) {
    const block best = choose_block(weights);
    swiglu_store_f16(best.unit[STEP], bytes);
    swiglu_store_f16(best.unit[OFFSET], bytes + 2);
    store_multiples(&best, bytes + 4);

    const grid chosen = grid_of(&best);
    int8_t levels[GROUP_LENGTH][BUNDLE_GROUPS];
    swiglu_nearest_levels(weights, &chosen, levels);
    uint8_t *nibbles = bytes + 16;
    for (size_t g = 0; g < BUNDLE_GROUPS; g += 2) {
        for (size_t i = 0; i < GROUP_LENGTH; i++)
            *nibbles++ = (uint8_t)(levels[i][g] | levels[i][g + 1] << 4);
    }
}
