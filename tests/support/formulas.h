/* The header's formulas for the hidden units, in double. */
#ifndef TESTS_FORMULAS_H
#define TESTS_FORMULAS_H

#include <swiglu.h>

/* min(function(min(g, gate_max)), function_max), and its derivative. Here and below, a value
 * exactly at a limit passes the gradient, as in PyTorch. */
double reference_activation(const swiglu_activation *activation, double g);
double reference_slope(const swiglu_activation *activation, double g);

/* clamp(u, -up_limit, up_limit) + up_offset, and its derivative. */
double reference_up(const swiglu_activation *activation, double u);
double reference_up_slope(const swiglu_activation *activation, double u);

/* Their product. A plain layer's is reference_hidden(activation, up, 1). */
double reference_hidden(const swiglu_activation *activation, double gate, double up);

#endif
