/* What the quantisers share. They work on a bundle: eight groups of 32 weights side by side, one in
 * each lane, so that a compiler vectorises the search with no sums across lanes. */
#ifndef SWIGLU_OPS_ENCODE_BUNDLE_H
#define SWIGLU_OPS_ENCODE_BUNDLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GROUP_LENGTH = 32, BUNDLE_GROUPS = 8, BUNDLE_LENGTH = GROUP_LENGTH * BUNDLE_GROUPS };

#define F16_MAX 65504.0f
#define F16_MIN 0x1p-24f

typedef struct bundle {
    float value[GROUP_LENGTH][BUNDLE_GROUPS];
    float importance[GROUP_LENGTH][BUNDLE_GROUPS];   /* above 0, and at most 1 */
    float least[BUNDLE_GROUPS], most[BUNDLE_GROUPS]; /* of each group; least is never above zero */
    size_t groups;                                   /* those that are real; the rest hold zeros */
    bool calibrated;                                 /* if not, all importance is 1 */
} bundle;

/* Group g can hold step[g] * level - offset[g], for the whole levels from lowest to highest. */
typedef struct grid {
    float step[BUNDLE_GROUPS], offset[BUNDLE_GROUPS];
    float lowest, highest;
} grid;

/* Sums over each group, weighted by importance, of products of q, the nearest level, and r, what
 * it misses the value by. They give the error, rr, and the least-squares correction to the grid. */
typedef struct moments {
    float rr[BUNDLE_GROUPS], rq[BUNDLE_GROUPS], qq[BUNDLE_GROUPS], r[BUNDLE_GROUPS],
        q[BUNDLE_GROUPS];
} moments;

/* Each writes the blocks of the bundle's real groups. */
void swiglu_encode_q8_0(const bundle *weights, uint8_t *blocks);
void swiglu_encode_q4_0(const bundle *weights, uint8_t *blocks);
void swiglu_encode_q4_k(const bundle *weights, uint8_t *bytes);

void swiglu_load_values(bundle *weights, const float *values, size_t groups);
/* For the groups of one block, within which only the ratios count. */
void swiglu_load_importance(bundle *weights, size_t first_group, size_t groups,
                            const float *importance);

void swiglu_measure_grid(const bundle *weights, const grid *trial, moments *sums);
/* The same for grids without offsets. It leaves out r and q. */
void swiglu_measure_steps(const bundle *weights, const grid *trial, moments *sums);
void swiglu_nearest_levels(const bundle *weights, const grid *chosen,
                           int8_t levels[GROUP_LENGTH][BUNDLE_GROUPS]);

/* Rounds up to BUNDLE_GROUPS values to the nearest finite f16, in place. */
void swiglu_round_to_f16(size_t n, float *values);
void swiglu_store_f16(float value, uint8_t *bytes);

/* Unlike fminf and fmaxf, these are one instruction on x86. */
static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }

static inline float nearest_level(float position, float lowest, float highest) {
    const float drops_fraction = 0x1.8p23f;
    return (lesser(greater(position, lowest), highest) + drops_fraction) - drops_fraction;
}

#endif
