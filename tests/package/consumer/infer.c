/* Needs no BLAS. Valid as C and as C++, and checks bits, which -Ofast cannot reason away. */
#include <stdio.h>
#include <string.h>

#include <swiglu.h>

#if defined(EXPECT_FAST_MATH) && !defined(__FAST_MATH__)
#error "linking swiglu took this program's -Ofast away"
#endif

/* What a library compiled with -Ofast would get wrong. */
static bool edges_are_right(void) {
    const uint32_t infinity = 0x7f800000, nan = 0x7fc00000, sign = 0x80000000;
    const uint32_t minus_90 = 0xc2b40000, its_silu = 0x81c8c18a; /* -7.3746114e-38 */
    uint32_t bits[] = {infinity, infinity | sign, nan, minus_90};
    float values[4];
    memcpy(values, bits, sizeof bits);
    swiglu_silu(4, values, values);
    memcpy(bits, values, sizeof bits);

    static swiglu_activation activation;
    memcpy(&activation.beta, &nan, sizeof nan);
    static swiglu_gating no_tokens;
    no_tokens.width = 1;
    return bits[0] == infinity && (bits[1] & ~sign) == 0 && (bits[2] & ~sign) > infinity &&
           bits[3] >= its_silu - 4 && bits[3] <= its_silu + 4 &&
           swiglu_gate(&activation, &no_tokens) == SWIGLU_ERROR_ARGUMENT;
}

static bool a_layer_runs(void) {
    static swiglu_config config;
    static swiglu_layer_desc desc;
    static swiglu_batch batch;
    static float one = 1, two = 2, y = 0;
    config.d_model = config.d_hidden = batch.tokens = 1;
    desc.gate.data = desc.down.data = batch.x = &one;
    desc.up.data = &two;
    batch.y = &y;
    swiglu_layer *layer = NULL;
    const bool ran = swiglu_layer_create(&config, &desc, &layer) == SWIGLU_OK &&
                     swiglu_layer_run(layer, &batch) == SWIGLU_OK;
    swiglu_layer_destroy(layer);
    return ran && y > 1.462116f && y < 1.462118f;
}

int main(void) {
    if (edges_are_right() && a_layer_runs()) return 0;
    fprintf(stderr, "wrong results on %s\n", swiglu_isa());
    return 1;
}
