#include "reference.h"

#include <math.h>

/* Probes f at both ends of the input's tolerance, so that a kink within it widens the output's.
 * f itself may be off by a few roundings of its result or its input; the sweep bounds that. */
static table mapped(double (*f)(const swiglu_activation *, double),
                    const swiglu_activation *activation, table x) {
    const table y = new_table(x.rows, x.columns);
    for (size_t i = 0; i < x.rows * x.columns; i++) {
        const double at = x.at[i].value, value = f(activation, at);
        const double reach = SIGMAS * (sqrt(x.at[i].variance) + ROUNDOFF * fabs(at));
        const double change =
            fmax(fabs(f(activation, at - reach) - value), fabs(f(activation, at + reach) - value));
        y.at[i] = (estimate){value, square(change / SIGMAS + 2 * ROUNDOFF * fabs(value))};
    }
    return y;
}

/* A slope is a difference of terms near 1, so its error does not vanish where it does. */
static table slopes(const swiglu_activation *activation, table gate) {
    const table result = mapped(reference_slope, activation, gate);
    for (size_t i = 0; i < gate.rows * gate.columns; i++) result.at[i].variance += square(ROUNDOFF);
    return result;
}

table reference_activate(const swiglu_activation *activation, table gate) {
    return mapped(reference_activation, activation, gate);
}

table reference_gate(const swiglu_activation *activation, table gate, table up) {
    return multiplied(reference_activate(activation, gate), mapped(reference_up, activation, up));
}

table reference_dgate(const swiglu_activation *activation, table gate, table up, table dhidden) {
    return multiplied(multiplied(dhidden, mapped(reference_up, activation, up)),
                      slopes(activation, gate));
}

table reference_dup(const swiglu_activation *activation, table gate, table up, table dhidden) {
    return multiplied(multiplied(dhidden, reference_activate(activation, gate)),
                      mapped(reference_up_slope, activation, up));
}

table reference_rmsnorm(const swiglu_norm *norm, table x) {
    const table y = new_table(x.rows, x.columns);
    for (size_t r = 0; r < x.rows; r++) {
        const estimate *row = x.at + r * x.columns;
        double squares = 0;
        for (size_t c = 0; c < x.columns; c++) squares += square(row[c].value);
        const double epsilon = norm->epsilon != 0 ? norm->epsilon : 1e-5;
        const double factor = 1 / sqrt(squares / (double)x.columns + epsilon);
        const estimate rounded = {factor, square(ROUNDOFF * factor) * (4 + (double)x.columns / 16)};
        for (size_t c = 0; c < x.columns; c++)
            y.at[r * x.columns + c] = multiply(multiply(row[c], rounded), exactly(norm->weight[c]));
    }
    return y;
}

table reference_project(const projection *p, table x) {
    table y = product(p->round_input ? p->round_input(x) : x, p->weight);
    if (p->a.at) y = sum_of(y, product(product(x, p->a), scaled(p->b, p->adapter_scale)));
    if (!p->bias.at) return y;
    /* The sum may start from the bias, which then takes part in every rounding. */
    const table bias = scaled(p->bias, 1);
    for (size_t c = 0; c < bias.columns; c++) bias.at[c].variance *= (double)x.columns;
    return sum_of(y, bias);
}

static projection projection_of(const float *weight, const float *bias, size_t out, size_t in) {
    projection p = {0};
    if (weight) p.weight = table_of(weight, out, in, 0);
    if (bias) p.bias = table_of(bias, 1, out, 0);
    return p;
}

reference_layer reference_layer_of(const swiglu_config *config, const swiglu_weights *weights) {
    const size_t d = config->d_model, h = config->d_hidden;
    return (reference_layer){*config, projection_of(weights->gate, weights->gate_bias, h, d),
                             projection_of(weights->up, weights->up_bias, h, d),
                             projection_of(weights->down, weights->down_bias, d, h)};
}

forward_pass reference_forward(const reference_layer *layer, table x) {
    const swiglu_config *config = &layer->config;
    forward_pass pass = {.x = x, .up = reference_project(&layer->up, x)};
    if (config->form == SWIGLU_PROJECTION) {
        pass.y = pass.up;
        return pass;
    }
    if (config->form == SWIGLU_PLAIN) {
        pass.hidden = reference_activate(&config->activation, pass.up);
    } else {
        pass.gate = reference_project(&layer->gate, x);
        pass.hidden = reference_gate(&config->activation, pass.gate, pass.up);
    }
    const bool has_down = config->form != SWIGLU_GATED_UNIT;
    pass.y = has_down ? reference_project(&layer->down, pass.hidden) : pass.hidden;
    return pass;
}

static table product_back(const projection *p, table a, table b) {
    return p->round_back ? product(p->round_back(a), p->round_back(b)) : product(a, b);
}

/* Gives the gradient of the projection's input. */
static table project_backward(const projection *p, table x, table dy, projection *gradients) {
    if (!p->frozen) {
        gradients->weight = product_back(p, transposed(dy), transposed(x));
        gradients->bias = column_sums(dy);
    }
    const table dx = product_back(p, dy, transposed(p->weight));
    if (!p->a.at) return dx;
    const table between = product(dy, transposed(scaled(p->b, p->adapter_scale)));
    gradients->a = product(transposed(between), transposed(x));
    gradients->b = product(transposed(dy), transposed(scaled(product(x, p->a), p->adapter_scale)));
    return sum_of(dx, product(between, transposed(p->a)));
}

backward_pass reference_backward(const reference_layer *layer, const forward_pass *pass, table dy) {
    const swiglu_activation *activation = &layer->config.activation;
    backward_pass back = {0};
    if (layer->config.form == SWIGLU_PROJECTION) {
        back.dx = project_backward(&layer->up, pass->x, dy, &back.up);
        return back;
    }
    table dhidden = dy;
    if (layer->config.form != SWIGLU_GATED_UNIT)
        dhidden = project_backward(&layer->down, pass->hidden, dy, &back.down);
    if (layer->config.form == SWIGLU_PLAIN) {
        const table dup = multiplied(dhidden, slopes(activation, pass->up));
        back.dx = project_backward(&layer->up, pass->x, dup, &back.up);
        return back;
    }
    const table dgate = reference_dgate(activation, pass->gate, pass->up, dhidden);
    const table dup = reference_dup(activation, pass->gate, pass->up, dhidden);
    back.dx = sum_of(project_backward(&layer->gate, pass->x, dgate, &back.gate),
                     project_backward(&layer->up, pass->x, dup, &back.up));
    return back;
}
