/* Q8_0 and Q4_0: one f16 step for each group, and no offset.
 *
 * Each trial puts the group's extreme value at some reach along the levels, corrects the step by
 * least squares, and is judged with that step rounded to f16. The first trial is the usual choice,
 * the last level, so no block comes out worse than by plain rounding. */
#include <math.h>

#include "ops/encode_bundle.h"

typedef struct search {
    float lowest, highest;
    const float *reaches; /* the most useful first */
    size_t plain_trials, calibrated_trials;
} search;

/* Not -128, which kernels that move a weight's sign to the other factor may not expect. */
static const float q8_reaches[] = {127, 126, 125, 124, 123, 122, 121, 120};
static const search q8_search = {-127, 127, q8_reaches, 2, 8};

/* The extreme value goes to the negative side, which has one more level. */
static const float q4_reaches[] = {-8,     -8.6f,  -7.4f, 7.2f,  -7,     -8.3f,  -7.7f, -9,
                                   6.8f,   7.6f,   -9.5f, -6.6f, -8.15f, -7.85f, -7.2f, -8.8f,
                                   -8.45f, -7.55f, 7,     6.4f,  8,      -10.2f, -6.2f, 7.4f};
static const search q4_search = {-8, 7, q4_reaches, 2, 24};

static void try_reach(const bundle *weights, float reach, grid *best, float *best_error) {
    grid trial = *best;
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        const float most = weights->most[g], least = weights->least[g];
        const float step = (most > -least ? most : least) / reach;
        trial.step[g] = copysignf(greater(fabsf(step), F16_MIN), step);
    }
    moments sums;
    swiglu_measure_steps(weights, &trial, &sums);

    float fitted[BUNDLE_GROUPS];
    for (size_t g = 0; g < BUNDLE_GROUPS; g++)
        fitted[g] = sums.qq[g] > 0 ? trial.step[g] + sums.rq[g] / sums.qq[g] : 0;
    swiglu_round_to_f16(BUNDLE_GROUPS, fitted);
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) {
        const float change = fitted[g] - trial.step[g];
        const float error = sums.rr[g] + change * (change * sums.qq[g] - 2 * sums.rq[g]);
        best->step[g] = error < best_error[g] ? fitted[g] : best->step[g];
        best_error[g] = lesser(error, best_error[g]);
    }
}

static grid choose_steps(const bundle *weights, const search *plan) {
    grid best = {.lowest = plan->lowest, .highest = plan->highest};
    float best_error[BUNDLE_GROUPS];
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) best_error[g] = INFINITY;
    const size_t trials = weights->calibrated ? plan->calibrated_trials : plan->plain_trials;
    for (size_t t = 0; t < trials; t++) try_reach(weights, plan->reaches[t], &best, best_error);
    return best;
}

void swiglu_encode_q8_0(const bundle *weights, uint8_t *blocks) {
    grid best = choose_steps(weights, &q8_search);
    for (size_t g = 0; g < BUNDLE_GROUPS; g++) best.step[g] = fabsf(best.step[g]);
    int8_t levels[GROUP_LENGTH][BUNDLE_GROUPS];
    swiglu_nearest_levels(weights, &best, levels);
    for (size_t g = 0; g < weights->groups; g++) {
        swiglu_store_f16(best.step[g], blocks);
        blocks += sizeof(uint16_t);
        for (size_t i = 0; i < GROUP_LENGTH; i++) *blocks++ = (uint8_t)levels[i][g];
    }
}

void swiglu_encode_q4_0(const bundle *weights, uint8_t *blocks) {
    const grid best = choose_steps(weights, &q4_search);
    int8_t levels[GROUP_LENGTH][BUNDLE_GROUPS];
    swiglu_nearest_levels(weights, &best, levels);
    for (size_t g = 0; g < weights->groups; g++) {
        swiglu_store_f16(best.step[g], blocks);
        blocks += sizeof(uint16_t);
        for (size_t i = 0; i < GROUP_LENGTH / 2; i++)
            *blocks++ = (uint8_t)((levels[i][g] + 8) | (levels[i + GROUP_LENGTH / 2][g] + 8) << 4);
    }
}
