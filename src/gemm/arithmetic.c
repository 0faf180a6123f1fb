/* The arithmetics, and the choice among them. Each names its plain definition, which is in
 * kernels/products/definitions.h. */
#include "gemm/arithmetic.h"

static size_t f32_part_bytes(const format *weights) {
    (void)weights;
    return PART * sizeof(float);
}

static size_t bf16_part_bytes(const format *weights) {
    (void)weights;
    return PART * sizeof(uint16_t);
}

static row_copy with_token_bytes(row_copy rows, size_t bytes) {
    rows.to_stride = bytes / sizeof(float);
    return rows;
}

static void put_f32(const format *weights, const row_copy *rows) {
    (void)weights;
    const row_copy copy = with_token_bytes(*rows, SLICE * sizeof(float));
    active_kernels()->scale_rows(&copy, 1, false);
}

/* plain_float_output. */
const arithmetic swiglu_f32_arithmetic = {.name = "f32",
                                          .family = BY_F32,
                                          .widens_codes = true,
                                          .run_columns = SLICE,
                                          .unit_columns = 1,
                                          .part_bytes = f32_part_bytes,
                                          .put = put_f32};

static void put_bf16_as_f32(const format *weights, const row_copy *rows) {
    (void)weights;
    const row_copy copy = with_token_bytes(*rows, SLICE * sizeof(float));
    active_kernels()->round_rows(&copy, false);
}

/* plain_float_output of inputs that are rounded to bf16, for CPUs with no bf16 instruction. */
static const arithmetic bf16_as_f32_arithmetic = {.name = "bf16 as f32",
                                                  .family = BY_F32,
                                                  .widens_codes = true,
                                                  .run_columns = SLICE,
                                                  .unit_columns = 1,
                                                  .part_bytes = f32_part_bytes,
                                                  .put = put_bf16_as_f32};

static void put_bf16_pairs(const format *weights, const row_copy *rows) {
    (void)weights;
    const row_copy copy = with_token_bytes(*rows, SLICE * sizeof(uint16_t));
    active_kernels()->round_rows(&copy, true);
}

/* plain_float_output of both sides in bf16. */
static const arithmetic bf16_pairs_arithmetic = {.name = "bf16 pairs",
                                                 .family = BY_BF16_PAIRS,
                                                 .run_columns = SLICE,
                                                 .unit_columns = 1,
                                                 .part_bytes = bf16_part_bytes,
                                                 .put = put_bf16_pairs};

static size_t int8_part_bytes(const format *weights) {
    return active_int8_inputs()->part_bytes(weights);
}

static bool share_int8_inputs(const format *a, const format *b) {
    return active_int8_inputs()->share_inputs(a, b);
}

static void put_int8(const format *weights, const row_copy *rows) {
    active_int8_inputs()->round(weights, rows, rows->to);
}

/* plain_int8_output of round_plainly's inputs. */
static const arithmetic int8_arithmetic = {.name = "int8",
                                           .family = BY_INT8,
                                           .adds_to_zeros = true,
                                           .run_columns = SLICE,
                                           .unit_columns = PART,
                                           .part_bytes = int8_part_bytes,
                                           .share_inputs = share_int8_inputs,
                                           .put = put_int8};

const arithmetic *swiglu_rounding_arithmetic(const format *weights) {
    if (is_quantised(weights)) return &int8_arithmetic;
    return products_of(BY_BF16_PAIRS, weights) ? &bf16_pairs_arithmetic : &bf16_as_f32_arithmetic;
}
