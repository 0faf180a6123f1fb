/* Level 2: random weights and batches, and their check against the reference. Everything is held
 * as separate matrices; a fused case is converted on its way in and out. */
#ifndef TESTS_TRAINING_CASE_H
#define TESTS_TRAINING_CASE_H

#include "check.h"
#include "reference.h"
#include "variants.h"

enum { GATE = 1, UP = 2, DOWN = 4, ALL_THREE = GATE | UP | DOWN };

typedef struct training_case {
    swiglu_config config;
    size_t tokens;
    bool fused;
    swiglu_layout layout;
    /* Sets of GATE, UP and DOWN. In a fused case, GATE follows UP. */
    unsigned biases, skipped_weight_grads, skipped_bias_grads;
    bool skip_dx, dx_is_dy, accumulate, accumulate_dx;
    size_t padding;
    bool saved, workspace, mixed_precision;
    threading threads;
} training_case;

typedef struct training_step {
    training_case options;
    swiglu_weights weights;
    swiglu_batch batch;
    swiglu_grads grads;
} training_step;

/* Gradients start random where they accumulate, and otherwise NaN. */
training_step random_training_step(const training_case *c);
void run_forward(const training_step *step);
void run_backward(const training_step *step);

/* Runs forward and backward, and compares every output with the reference. */
void check_step(const training_step *step);
void check_training(const training_case *c);

#endif
