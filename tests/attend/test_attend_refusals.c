#include "support/refusals.h"

enum { TOKENS = 3, ROWS = 10, HEADS = 4, WIDTH = 16 };

typedef struct problem {
    swiglu_attention a;
    swiglu_batch batch;
} problem;

static swiglu_status call(const problem *p) { return swiglu_attend(&p->a, &p->batch); }

static problem valid_problem(void) {
    const problem p = {.a = {.heads = HEADS,
                             .cache_heads = 2,
                             .key_width = WIDTH,
                             .rows = ROWS,
                             .keys.data = random_floats(ROWS * 2 * WIDTH, 1),
                             .values.data = random_floats(ROWS * 2 * WIDTH, 1),
                             .mask.data = random_floats(TOKENS * ROWS, 1),
                             .sinks = random_floats(HEADS, 1)},
                       .batch = {.tokens = TOKENS,
                                 .x = random_floats(TOKENS * HEADS * WIDTH, 1),
                                 .y = guarded_floats(TOKENS * HEADS * WIDTH)}};
    assert_ok(call(&p));
    return p;
}

TEST(sizes_and_settings) {
    const problem valid = valid_problem();
    assert_null_refused(swiglu_attend(NULL, &valid.batch), "attention");
    assert_null_refused(swiglu_attend(&valid.a, NULL), "batch");
    assert_null_refused(swiglu_attend_workspace_bytes(&valid.a, &valid.batch, NULL), "bytes");
    REFUSED(p.a.heads = 0, ARGUMENT, "attention.heads 0");
    REFUSED(p.a.heads = HUGE_SIZE, TOO_LARGE, "attention.heads 65536");
    REFUSED(p.a.cache_heads = 3, ARGUMENT, "cache_heads 3 4");
    REFUSED(p.a.cache_heads = 8, ARGUMENT, "cache_heads 8 4");
    REFUSED(p.a.key_width = 0, ARGUMENT, "key_width 0");
    REFUSED(p.a.key_width = 8193, TOO_LARGE, "key_width 8193 8192");
    REFUSED(p.a.value_width = 8193, TOO_LARGE, "value_width 8193 8192");
    REFUSED(p.a.rows = HUGE_SIZE, TOO_LARGE, "attention.keys");
    REFUSED(p.a.window = 4, ARGUMENT, "window causal");
    REFUSED(p.a.scale = NAN, ARGUMENT, "attention.scale nan");
    REFUSED(p.a.soft_cap = -1, ARGUMENT, "soft_cap -1");
    REFUSED(p.a.soft_cap = INFINITY, ARGUMENT, "soft_cap inf");
}

TEST(views) {
    const problem valid = valid_problem();
    REFUSED(p.a.keys.data = NULL, ARGUMENT, "attention.keys null");
    REFUSED(p.a.values.row_stride_bytes = 127, ARGUMENT, "values.row_stride_bytes 127 128");
    REFUSED(p.a.key_head_stride_bytes = 63, ARGUMENT, "keys 63 64");
    REFUSED(p.a.keys.type = SWIGLU_Q8_0, ARGUMENT, "keys 16 Q8_0 32");
    REFUSED(p.a.keys.type = SWIGLU_I8_GROUPED, ARGUMENT, "keys I8_GROUPED");
    REFUSED(p.a.keys.type = (swiglu_type)15, UNSUPPORTED, "keys Q8_K");
    REFUSED(p.a.keys.bias = p.batch.x, ARGUMENT, "keys.bias");
    REFUSED(p.a.values.transposed = true, ARGUMENT, "values.transposed");
    REFUSED(p.a.values.scale = 2, ARGUMENT, "values.scale");
    REFUSED(p.a.mask.type = SWIGLU_Q4_0, ARGUMENT, "mask Q4_0 F16");
    REFUSED(p.a.mask.row_stride_bytes = 39, ARGUMENT, "mask 39 40");
    REFUSED(p.a.mask = ((swiglu_matrix){.row_stride_bytes = 40}), ARGUMENT, "mask null");
}

TEST(the_batch) {
    const problem valid = valid_problem();
    BAD_INPUT_ROWS(p.batch);
    REFUSED(p.batch.y = NULL, ARGUMENT, "y null");
    REFUSED(p.batch.accumulate = true, ARGUMENT, "batch.accumulate attention");
    REFUSED(p.batch.scale = 2, ARGUMENT, "batch.scale attention");
    REFUSED(p.batch.saved_bytes = 4, ARGUMENT, "batch.saved attention");
    REFUSED(p.batch.workspace = p.batch.y, BUFFER, "workspace");
    REFUSED(p.batch.x = p.batch.y + 1, OVERLAP, "x y");
    REFUSED(p.a.keys.data = p.batch.y, OVERLAP, "attention.keys y");
    REFUSED(p.a.mask.data = p.batch.y, OVERLAP, "attention.mask y");
    REFUSED(p.a.sinks = p.batch.y, OVERLAP, "attention.sinks y");
}

int main(void) { return RUN_TESTS(CASE(sizes_and_settings), CASE(views), CASE(the_batch)); }
