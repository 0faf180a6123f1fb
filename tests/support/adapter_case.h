/* Random adapters, and a layer or a linear layer with them in the double reference. */
#ifndef TESTS_ADAPTER_CASE_H
#define TESTS_ADAPTER_CASE_H

#include "cases.h"

typedef struct ranks {
    size_t gate, up, down; /* 0 is no adapter */
} ranks;

/* Read-only. Its share of an output is about as large as the matrix's. */
swiglu_adapter random_adapter(size_t rank, size_t out, size_t in);
swiglu_adapters random_adapters(const swiglu_config *config, ranks r);

/* Random if `filled`, and otherwise NaN. */
swiglu_adapter_grads new_adapter_grads(const swiglu_adapter *adapter, size_t out, size_t in,
                                       bool filled);

/* A random dy, and every output that the dense batch's adapters allow. */
swiglu_layer_grads new_layer_grads(const swiglu_config *config, const swiglu_batch *batch);

typedef struct adapted_case {
    layer_case layer; /* SWIGLU_PROJECTION stands for a linear layer of the `up` type */
    ranks ranks;
    bool saves;
    bool accumulate, accumulate_dx;
    bool dx_is_dy;    /* where they are equally wide */
    unsigned omitted; /* a bit for each of dx, gate.a, gate.b, up.a and so on */
} adapted_case;

/* Values that neither int8 nor bf16 changes, so that the reference's tolerance stays that of f32
 * and would show a rounded gradient or a rounded input of down's adapter. */
float *unroundable_rows(size_t rows, size_t columns, size_t stride);

/* Exactly one of the two is set. */
typedef struct frozen_layer {
    swiglu_layer *layer;
    swiglu_linear *linear;
} frozen_layer;

void run_frozen(frozen_layer s, swiglu_batch batch, bool workspace);

/* Freezes the reference's matrices, and gives them the adapters. */
void adapt_reference(reference_layer *layer, const swiglu_adapters *adapters);

/* The case's layer, so adapted. Without `rounds_x`, gate and up take their input as it is. */
reference_layer adapted_reference(const layer_case *c, const swiglu_layer_desc *desc,
                                  const swiglu_adapters *adapters, bool rounds_x);

table back_through_norm(const swiglu_norm *norm, table x, table dy);

/* The gradient plus what an output holds now, unless that is null. */
table added_to(const float *old, size_t stride, table gradient);

/* After a run of the batch, and the reference's pass over it. The norm's weight may be null. */
void check_backward(const adapted_case *c, frozen_layer s, const swiglu_batch *batch,
                    const reference_layer *reference, const swiglu_norm *norm,
                    const forward_pass *pass);

/* Runs forward and backward, and compares every output with the reference. */
void check_adapted(const adapted_case *c);

#endif
