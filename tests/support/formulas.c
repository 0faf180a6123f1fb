#include "formulas.h"

#include <math.h>

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double beta_of(const swiglu_activation *a) { return a->beta != 0 ? a->beta : 1; }

static double normal_cdf(double g) { return erfc(-g * M_SQRT1_2) / 2; }

/* (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel in the left tail. */
static double tanh_argument(double g) { return 2 * sqrt(M_2_PI) * (g + 0.044715 * g * g * g); }

static bool exceeds(double value, float limit) { return limit != 0 && value > limit; }

static double limited(double value, float limit) { return exceeds(value, limit) ? limit : value; }

static double function_of(const swiglu_activation *activation, double g) {
    switch (activation->function) {
    case SWIGLU_SWISH: return g * sigmoid(beta_of(activation) * g);
    case SWIGLU_SIGMOID: return sigmoid(g);
    case SWIGLU_GELU: return g * normal_cdf(g);
    case SWIGLU_GELU_TANH: return g * sigmoid(tanh_argument(g));
    case SWIGLU_RELU: return g < 0 ? 0 : g;
    case SWIGLU_RELU_SQUARED: return g < 0 ? 0 : g * g;
    }
    return NAN;
}

double reference_activation(const swiglu_activation *activation, double g) {
    return limited(function_of(activation, limited(g, activation->gate_max)),
                   activation->function_max);
}

/* The derivative of g sigmoid(z), given z and its derivative. */
static double gated_slope(double g, double z, double dz) {
    return sigmoid(z) * (1 + g * dz * sigmoid(-z));
}

double reference_slope(const swiglu_activation *activation, double g) {
    if (exceeds(g, activation->gate_max)) return 0;
    if (activation->function_max != 0 && function_of(activation, g) > activation->function_max)
        return 0;
    switch (activation->function) {
    case SWIGLU_SWISH: return gated_slope(g, beta_of(activation) * g, beta_of(activation));
    case SWIGLU_SIGMOID: return sigmoid(g) * sigmoid(-g);
    case SWIGLU_GELU: return normal_cdf(g) + g * exp(-g * g / 2) / sqrt(2 * M_PI);
    case SWIGLU_GELU_TANH:
        return gated_slope(g, tanh_argument(g), 2 * sqrt(M_2_PI) * (1 + 3 * 0.044715 * g * g));
    case SWIGLU_RELU: return g > 0;
    case SWIGLU_RELU_SQUARED: return g < 0 ? 0 : 2 * g;
    }
    return NAN;
}

double reference_up(const swiglu_activation *activation, double u) {
    return copysign(limited(fabs(u), activation->up_limit), u) + activation->up_offset;
}

double reference_up_slope(const swiglu_activation *activation, double u) {
    return !exceeds(fabs(u), activation->up_limit);
}

double reference_hidden(const swiglu_activation *activation, double gate, double up) {
    return reference_activation(activation, gate) * reference_up(activation, up);
}
