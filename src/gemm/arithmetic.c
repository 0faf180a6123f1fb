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

static size_t gradient_part_bytes(const format *weights) {
    (void)weights;
    return active_int8_inputs()->gradient_part_bytes;
}

static void put_gradients(const format *weights, const row_copy *rows) {
    (void)weights;
    active_int8_inputs()->round_gradients(rows);
}

/* plain_int8_output of both sides as kernels/products/int8/turned.h rounds them. */
static const arithmetic turned_int8_arithmetic = {.name = "turned int8",
                                                  .family = BY_TURNED_INT8,
                                                  .adds_to_zeros = true,
                                                  .needs_dense_sums = true,
                                                  .run_columns = SLICE,
                                                  .unit_columns = PART,
                                                  .part_bytes = gradient_part_bytes,
                                                  .put = put_gradients};

/* plain_int8_output of round_plainly's inputs. */
static const arithmetic int8_arithmetic = {.name = "int8",
                                           .family = BY_INT8,
                                           .going_back = &turned_int8_arithmetic,
                                           .adds_to_zeros = true,
                                           .needs_dense_sums = true,
                                           .run_columns = SLICE,
                                           .unit_columns = PART,
                                           .part_bytes = int8_part_bytes,
                                           .share_inputs = share_int8_inputs,
                                           .put = put_int8};

static void put_amx(const format *weights, const row_copy *rows) {
    const row_copy copy = with_token_bytes(*rows, bf16_part_bytes(weights));
    active_kernels()->round_rows(&copy, true);
}

/* plain_amx_output. With runs of one part, any AMX_TOKENS neighbours fill a register from one
 * stretch of memory. */
static const arithmetic amx_arithmetic = {.name = "AMX",
                                          .family = BY_AMX,
                                          .widens_codes = true,
                                          .needs_dense_sums = true,
                                          .tokens_per_widening = 128,
                                          .run_columns = PART,
                                          .unit_columns = 1,
                                          .spare_tokens = AMX_TOKENS - 1,
                                          .part_bytes = bf16_part_bytes,
                                          .put = put_amx};

const arithmetic *swiglu_rounding_arithmetic(const format *weights) {
    if (is_quantised(weights)) return &int8_arithmetic;
    return products_of(BY_BF16_PAIRS, weights) ? &bf16_pairs_arithmetic : &bf16_as_f32_arithmetic;
}

/* Quantised weights are fastest in int8 on every CPU, until AMX overtakes it. Floats are rounded
 * only where the CPU multiplies bf16 faster. */
arithmetic_options swiglu_mixed_options(const format *weights, const arithmetic *described) {
    const arithmetic *few = is_quantised(weights) ? &int8_arithmetic : described;
    const arithmetic *many = products_of(BY_AMX, weights)          ? &amx_arithmetic
                             : products_of(BY_BF16_PAIRS, weights) ? &bf16_pairs_arithmetic
                                                                   : few;
    return (arithmetic_options){.few = few, .many = many};
}

const arithmetic *swiglu_choose_arithmetic(arithmetic_options options, size_t tokens) {
    if (options.few == options.many) return options.few;
    const token_limit limit =
        options.few == &int8_arithmetic ? MIXED_INT8_LIMIT : MIXED_FLOAT_LIMIT;
    if (tokens <= active_tuning()->most_tokens[limit]) return options.few;
    return options.many != &amx_arithmetic || swiglu_amx_works() ? options.many : options.few;
}
