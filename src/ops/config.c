#include "ops/config.h"

#include <math.h>

static swiglu_status check_maximum(const char *name, float value) {
    return value == INFINITY ? SWIGLU_OK : check_finite(name, value);
}

swiglu_status swiglu_check_activation(const swiglu_activation *given, activation *out) {
    static const curve curves[] = {
        [SWIGLU_SWISH] = CURVE_SILU, [SWIGLU_SIGMOID] = CURVE_SIGMOID,
        [SWIGLU_GELU] = CURVE_GELU,  [SWIGLU_GELU_TANH] = CURVE_GELU_TANH,
        [SWIGLU_RELU] = CURVE_RELU,  [SWIGLU_RELU_SQUARED] = CURVE_RELU_SQUARED};
    REQUIRE(given, "activation");
    if ((unsigned)given->function >= sizeof curves / sizeof *curves)
        return BAD_ARGUMENT("activation.function is %d, which is unknown", (int)given->function);
    TRY(check_unset(is_set(given->beta) && given->function != SWIGLU_SWISH, "activation.beta",
                    "a function other than SWIGLU_SWISH"));
    TRY(check_finite("activation.beta", given->beta));
    TRY(check_finite("activation.up_offset", given->up_offset));
    TRY(check_maximum("activation.gate_max", given->gate_max));
    TRY(check_maximum("activation.function_max", given->function_max));
    if (!(given->up_limit >= 0))
        return BAD_ARGUMENT("activation.up_limit is %g, but must be positive, or 0 for none",
                            (double)given->up_limit);
    *out = (activation){
        .curve = is_set(given->beta) && given->beta != 1 ? CURVE_SWISH : curves[given->function],
        .beta = given->beta,
        .limited = is_set(given->gate_max) || is_set(given->up_limit) || is_set(given->up_offset),
        .gate_max = is_set(given->gate_max) ? given->gate_max : INFINITY,
        .caps_function = is_set(given->function_max),
        .function_max = given->function_max,
        .up_limit = is_set(given->up_limit) ? given->up_limit : INFINITY,
        .up_offset = is_set(given->up_offset) ? given->up_offset : -0.0F}; /* u + -0 is always u */
    return SWIGLU_OK;
}

swiglu_status swiglu_check_config(const swiglu_config *config, shape *out) {
    static const char *const names[] = {[SWIGLU_GATED] = "a gated layer",
                                        [SWIGLU_PLAIN] = "a plain layer",
                                        [SWIGLU_GATED_UNIT] = "a gated unit",
                                        [SWIGLU_PROJECTION] = "a projection"};
    REQUIRE(config, "config");
    TRY(check_dimension("d_model", config->d_model));
    TRY(check_dimension("d_hidden", config->d_hidden));
    if ((unsigned)config->form >= sizeof names / sizeof *names)
        return BAD_ARGUMENT("form is %d, which is unknown", (int)config->form);
    if ((unsigned)config->gemm > SWIGLU_GEMM_BUILTIN)
        return BAD_ARGUMENT("gemm is %d, which is unknown", (int)config->gemm);
    if (saturating_product(saturating_product(config->d_model, config->d_hidden),
                           3 * sizeof(float)) > PTRDIFF_MAX)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "the size of d_model %zu by d_hidden %zu overflows",
                    config->d_model, config->d_hidden);

    const bool has_gate = config->form == SWIGLU_GATED || config->form == SWIGLU_GATED_UNIT;
    const bool has_down = config->form == SWIGLU_GATED || config->form == SWIGLU_PLAIN;
    *out = (shape){.d_model = config->d_model,
                   .d_hidden = config->d_hidden,
                   .d_out = has_down ? config->d_model : config->d_hidden,
                   .projections = has_gate ? 2 : 1,
                   .has_gate = has_gate,
                   .has_down = has_down,
                   .saves = config->form != SWIGLU_PROJECTION,
                   .name = names[config->form]};
    const swiglu_activation *act = &config->activation;
    if (!has_gate) {
        TRY(check_unset(is_set(act->gate_max), "activation.gate_max", out->name));
        TRY(check_unset(is_set(act->function_max), "activation.function_max", out->name));
        TRY(check_unset(is_set(act->up_limit), "activation.up_limit", out->name));
        TRY(check_unset(is_set(act->up_offset), "activation.up_offset", out->name));
    }
    if (config->form != SWIGLU_PROJECTION) return swiglu_check_activation(act, &out->act);
    out->act.curve = CURVE_IDENTITY;
    return check_unset(act->function || is_set(act->beta), "activation", out->name);
}

swiglu_status swiglu_check_epsilon(float given, float *epsilon) {
    if (!(given >= 0) || isinf(given))
        return BAD_ARGUMENT("norm.epsilon is %g, but must be finite and not negative",
                            (double)given);
    *epsilon = is_set(given) ? given : 1e-5F;
    return SWIGLU_OK;
}

swiglu_status swiglu_check_saved(array_list *arrays, const swiglu_batch *batch, size_t needed,
                                 unsigned use) {
    if ((uintptr_t)batch->saved % _Alignof(float) != 0)
        return BAD_ARGUMENT("saved is at %p, which is not aligned like a float", batch->saved);
    return swiglu_check_buffer(arrays, "saved", batch->saved, batch->saved_bytes, needed, use);
}

swiglu_status swiglu_check_no_inference_fields(const swiglu_batch *batch, const char *user) {
    TRY(check_unset(batch->accumulate, "batch.accumulate", user));
    TRY(check_unset(batch->adapters != NULL, "batch.adapters", user));
    return check_unset(is_set(batch->scale), "batch.scale", user);
}

swiglu_status swiglu_check_no_training_fields(const swiglu_batch *batch, const char *user) {
    TRY(check_unset(batch->saved || batch->saved_bytes, "batch.saved", user));
    TRY(check_unset(batch->mixed_precision, "batch.mixed_precision", user));
    return check_unset(batch->monitor != NULL, "batch.monitor", user);
}
