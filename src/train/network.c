#include "train/network.h"

#define PARAMETER(field) ((parameter){#field, "grads." #field, weights->field, grads->field})

swiglu_status swiglu_check_layout(swiglu_layout layout) {
    if ((unsigned)layout <= SWIGLU_INTERLEAVED) return SWIGLU_OK;
    return BAD_ARGUMENT("layout is %d, which is unknown", (int)layout);
}

swiglu_status swiglu_view_separate(const swiglu_config *config, const swiglu_weights *weights,
                                   const swiglu_grads *grads, network *out) {
    static const swiglu_grads none;
    shape s;
    TRY(swiglu_check_config(config, &s));
    REQUIRE(weights, "weights");
    if (!grads) grads = &none;
    *out = (network){.shape = s,
                     .projections = {{PARAMETER(gate), PARAMETER(gate_bias),
                                      s.has_gate ? s.d_hidden : 0, s.d_model},
                                     {PARAMETER(up), PARAMETER(up_bias), s.d_hidden, s.d_model},
                                     {PARAMETER(down), PARAMETER(down_bias),
                                      s.has_down ? s.d_model : 0, s.d_hidden}},
                     .row_width = s.projections * s.d_hidden,
                     .dy = grads->dy,
                     .dx = grads->dx,
                     .accumulate = grads->accumulate,
                     .accumulate_dx = grads->accumulate_dx};
    return SWIGLU_OK;
}

swiglu_status swiglu_view_fused(const swiglu_config *config, const swiglu_fused_weights *weights,
                                const swiglu_fused_grads *grads, network *out) {
    static const swiglu_fused_grads none;
    shape s;
    TRY(swiglu_check_config(config, &s));
    REQUIRE(weights, "weights");
    TRY(swiglu_check_layout(weights->layout));
    if (!s.has_gate) return BAD_ARGUMENT("%s has no gate to fuse: use swiglu_weights", s.name);
    if (!grads) grads = &none;
    *out = (network){.shape = s,
                     .projections = {[0] = {PARAMETER(gate_up), PARAMETER(gate_up_bias),
                                            2 * s.d_hidden, s.d_model},
                                     [DOWN_PROJECTION] = {PARAMETER(down), PARAMETER(down_bias),
                                                          s.has_down ? s.d_model : 0, s.d_hidden}},
                     .row_width = 2 * s.d_hidden,
                     .layout = weights->layout,
                     .dy = grads->dy,
                     .dx = grads->dx,
                     .accumulate = grads->accumulate,
                     .accumulate_dx = grads->accumulate_dx};
    return SWIGLU_OK;
}

static swiglu_status check_parameter(const network *net, const parameter *p, size_t rows,
                                     size_t columns, unsigned use, array_list *arrays) {
    if (rows == 0) {
        TRY(check_unset(p->values != NULL, p->name, net->shape.name));
        return check_unset(p->grad != NULL, p->grad_name, net->shape.name);
    }
    TRY(swiglu_check_array(arrays, floats(p->name, p->values, 1, rows * columns, 0, use)));
    return swiglu_check_array(
        arrays, floats(p->grad_name, p->grad, 1, rows * columns, 0, WRITTEN | OPTIONAL));
}

swiglu_status swiglu_check_parameters(const network *net, bool recomputes, array_list *arrays) {
    for (size_t i = 0; i <= DOWN_PROJECTION; i++) {
        const projection *p = &net->projections[i];
        TRY(check_parameter(net, &p->matrix, p->rows, p->columns, READ, arrays));
        TRY(check_parameter(net, &p->bias, p->rows, 1, OPTIONAL, arrays));
        if (recomputes && i != DOWN_PROJECTION && p->bias.grad && !p->bias.values)
            return BAD_ARGUMENT("%s is set, but %s is null: without `saved`, backward reads it",
                                p->bias.grad_name, p->bias.name);
    }
    return SWIGLU_OK;
}
