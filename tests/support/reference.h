/* The layer, written naively from the header's formulas. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "estimate.h"
#include "formulas.h"

table reference_activate(const swiglu_activation *activation, table gate);
table reference_gate(const swiglu_activation *activation, table gate, table up);
table reference_dgate(const swiglu_activation *activation, table gate, table up, table dhidden);
table reference_dup(const swiglu_activation *activation, table gate, table up, table dhidden);

table reference_rmsnorm(const swiglu_norm *norm, table x);

/* A projection's weight [out, in] and bias [1, out]. A table without `at` is absent. */
typedef struct projection {
    table weight, bias;
    table (*round_input)(table x);     /* optional */
    table (*round_back)(table factor); /* optional: for both sides of the products in backward */
    table a, b; /* an adapter's [rank, in] and [out, rank], which adds adapter_scale B A */
    double adapter_scale;
    bool frozen; /* backward leaves out weight and bias */
} projection;

typedef struct reference_layer {
    swiglu_config config;
    projection gate, up, down;
} reference_layer;

typedef struct forward_pass {
    table x, gate, up, hidden, y;
} forward_pass;

typedef struct backward_pass {
    table dx;
    projection gate, up, down;
} backward_pass;

table reference_project(const projection *p, table x);
reference_layer reference_layer_of(const swiglu_config *config, const swiglu_weights *weights);
forward_pass reference_forward(const reference_layer *layer, table x);
backward_pass reference_backward(const reference_layer *layer, const forward_pass *pass, table dy);

#endif
