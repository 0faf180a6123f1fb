/* Hidden sizes, and a layer's parameters, work and activation memory. */
#include "base/fp_mode.h"
#include "ops/config.h"

size_t swiglu_hidden_dim(size_t d_model, size_t multiple_of, double multiplier) {
    if (d_model > SIZE_MAX / 8 || !(multiplier >= 0)) return 0;
    size_t hidden = 8 * d_model / 3;
    if (multiplier != 0) {
        /* Volatile keeps the product between the two changes of mode. */
        volatile double scaled = multiplier;
        const fp_mode callers = fp_enter(FP_IEEE);
        scaled *= (double)hidden;
        fp_restore(callers);
        if (!(scaled < (double)SIZE_MAX)) return 0;
        hidden = (size_t)scaled;
    }
    hidden = round_up(hidden, or_default(multiple_of, 128));
    return hidden == SIZE_MAX ? 0 : hidden;
}

swiglu_status swiglu_saved_bytes(const swiglu_config *config, size_t tokens, size_t *bytes) {
    shape layer;
    TRY(swiglu_check_config(config, &layer));
    REQUIRE(bytes, "bytes");
    const size_t size = saturating_product(layer.saves ? tokens : 0,
                                           layer.projections * layer.d_hidden * sizeof(float));
    if (size > PTRDIFF_MAX)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "the size of %zu tokens by d_hidden %zu overflows",
                    tokens, layer.d_hidden);
    *bytes = size;
    return SWIGLU_OK;
}

swiglu_status swiglu_count(const swiglu_config *config, size_t tokens, swiglu_counts *counts) {
    shape layer;
    TRY(swiglu_check_config(config, &layer));
    REQUIRE(counts, "counts");
    swiglu_counts result = {
        .parameters = (layer.projections + layer.has_down) * layer.d_model * layer.d_hidden,
        .bias_parameters =
            layer.projections * layer.d_hidden + (layer.has_down ? layer.d_model : 0)};
    TRY(swiglu_saved_bytes(config, tokens, &result.activation_bytes));
    /* Backward makes two products for each of forward's: the input's gradient and the weights'. */
    if (__builtin_mul_overflow(4 * (uint64_t)result.parameters, tokens, &result.backward_flops))
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "the FLOPs of %zu tokens by %zu parameters overflow",
                    tokens, result.parameters);
    result.forward_flops = result.backward_flops / 2;
    *counts = result;
    return SWIGLU_OK;
}
