/* Checking a layer's description, and filling in what its zeros stand for. */
#ifndef SWIGLU_OPS_CONFIG_H
#define SWIGLU_OPS_CONFIG_H

#include "base/check.h"
#include "base/shares.h"
#include "targets/dispatch.h"

typedef struct shape {
    size_t d_model, d_hidden;
    size_t d_out;       /* the width of y */
    size_t projections; /* of x: 2 with a gate, else 1 */
    bool has_gate, has_down;
    bool saves;       /* backward needs the projections */
    const char *name; /* of the form, for messages */
    activation act;
} shape;

swiglu_status swiglu_check_activation(const swiglu_activation *given, activation *out);
swiglu_status swiglu_check_config(const swiglu_config *config, shape *out);
swiglu_status swiglu_check_epsilon(float given, float *epsilon);

static inline swiglu_status batch_team(const swiglu_batch *batch, team *out) {
    REQUIRE(batch, "batch");
    return swiglu_make_team(batch->threads, batch->parallel_for, batch->pool, out);
}

/* Checks the batch's `saved`, which may be null, and adds the `needed` bytes to the list. */
swiglu_status swiglu_check_saved(array_list *arrays, const swiglu_batch *batch, size_t needed,
                                 unsigned use);

/* Each refuses the batch's fields that belong to the other level. A layer of either level takes
 * `mixed_precision`, so that counts with training's, which only calls without a layer refuse. */
swiglu_status swiglu_check_no_inference_fields(const swiglu_batch *batch, const char *user);
swiglu_status swiglu_check_no_training_fields(const swiglu_batch *batch, const char *user);

#endif
