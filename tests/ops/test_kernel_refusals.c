/* Gating, RMSNorm, fusing and decoding. */
#include "support/refusals.h"

enum { ROWS = 3, WIDTH = 64, N = ROWS * WIDTH };

typedef struct problem {
    swiglu_activation activation;
    swiglu_gating gating;
    swiglu_gating_grads grads;
    size_t rows, width;
    swiglu_norm norm;
    swiglu_batch batch;
    swiglu_norm_grads norm_grads;
    swiglu_layout layout;
    swiglu_matrix matrix;
    float *gate, *up, *both;
} problem;

typedef swiglu_status (*call_type)(const problem *);

static problem valid_problem(call_type call) {
    const problem p = {
        .gating = {.tokens = ROWS,
                   .width = WIDTH,
                   .gate = random_floats(2 * N, 1),
                   .up = random_floats(N, 1),
                   .hidden = guarded_floats(N)},
        .grads = {random_floats(N, 1), guarded_floats(N), guarded_floats(N)},
        .rows = ROWS,
        .width = WIDTH,
        .norm.weight = random_floats(N, 1),
        .batch = {.tokens = ROWS, .x = random_floats(2 * N, 1), .y = guarded_floats(N)},
        .norm_grads = {.dy = random_floats(2 * N, 1),
                       .dx = guarded_floats(N),
                       .weight = guarded_floats(WIDTH)},
        .matrix = random_matrix(SWIGLU_Q8_0, ROWS, WIDTH, (matrix_style){0}),
        .gate = random_floats(N, 1),
        .up = random_floats(N, 1),
        .both = random_floats(2 * N, 1)};
    assert_ok(call(&p));
    return p;
}

static swiglu_status gate(const problem *p) { return swiglu_gate(&p->activation, &p->gating); }

static swiglu_status gate_backward(const problem *p) {
    return swiglu_gate_backward(&p->activation, &p->gating, &p->grads);
}

static void check_gating_inputs(call_type call) {
    const problem valid = valid_problem(call);
    REFUSED(p.activation.function = (swiglu_function)55, ARGUMENT, "function 55");
    REFUSED(p.activation.function = (swiglu_function)-1, ARGUMENT, "function");
    REFUSED(p.activation.beta = NAN, ARGUMENT, "beta");
    REFUSED(p.activation.beta = INFINITY, ARGUMENT, "beta");
    REFUSED((p.activation.beta = 2, p.activation.function = SWIGLU_GELU), ARGUMENT, "beta");
    REFUSED(p.activation.gate_max = NAN, ARGUMENT, "gate_max");
    REFUSED(p.activation.up_limit = -7, ARGUMENT, "up_limit -7");
    REFUSED(p.activation.up_limit = NAN, ARGUMENT, "up_limit");
    REFUSED(p.activation.up_offset = NAN, ARGUMENT, "up_offset");
    REFUSED(p.gating.width = 0, ARGUMENT, "width");
    REFUSED(p.gating.gate = NULL, ARGUMENT, "gate null");
    REFUSED(p.gating.up = NULL, ARGUMENT, "up null");
    REFUSED(p.gating.gate_stride = 63, ARGUMENT, "gate stride 63 64");
    REFUSED(p.gating.up_stride = 63, ARGUMENT, "up stride 63 64");
    REFUSED(p.gating.hidden_stride = 63, ARGUMENT, "hidden stride 63 64");
    REFUSED(p.gating.tokens = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);
    REFUSED(p.gating.up_stride = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);
    BAD_THREADS(p.gating);
}

TEST(gating_forward) {
    const call_type call = gate;
    const problem valid = valid_problem(call);
    check_gating_inputs(call);
    REFUSED(p.gating.hidden = NULL, ARGUMENT, "hidden null");
    REFUSED(p.gating.hidden = WRITABLE(p.gating.gate) + 1, OVERLAP, "hidden gate");
    REFUSED(p.gating.hidden = WRITABLE(p.gating.gate) + N - 1, OVERLAP, "hidden gate");
    REFUSED((p.gating.hidden = WRITABLE(p.gating.gate), p.gating.hidden_stride = 65), OVERLAP,
            "hidden gate");
    assert_refused(swiglu_gate(NULL, &valid.gating), SWIGLU_ERROR_ARGUMENT, "activation");
    assert_refused(swiglu_gate(&valid.activation, NULL), SWIGLU_ERROR_ARGUMENT, "gating");

    problem adjacent = valid;
    adjacent.gating.hidden = WRITABLE(valid.gating.gate) + N;
    assert_ok(call(&adjacent));
}

TEST(gating_backward) {
    const call_type call = gate_backward;
    const problem valid = valid_problem(call);
    check_gating_inputs(call);
    REFUSED(p.grads.dhidden = NULL, ARGUMENT, "dhidden null");
    REFUSED(p.grads.dup = p.grads.dgate, OVERLAP, "dgate dup");
    REFUSED(p.grads.dup = p.grads.dgate = WRITABLE(p.gating.up), OVERLAP, "dgate dup");
    REFUSED(p.grads.dup = WRITABLE(p.gating.gate) + 1, OVERLAP, "dup gate");
    assert_refused(swiglu_gate_backward(&valid.activation, &valid.gating, NULL),
                   SWIGLU_ERROR_ARGUMENT, "grads");
}

static swiglu_status rmsnorm(const problem *p) {
    return swiglu_rmsnorm(p->width, &p->norm, &p->batch);
}

static swiglu_status rmsnorm_backward(const problem *p) {
    return swiglu_rmsnorm_backward(p->width, &p->norm, &p->batch, &p->norm_grads);
}

static void check_norm_inputs(call_type call) {
    const problem valid = valid_problem(call);
    REFUSED(p.width = 0, ARGUMENT, "width");
    REFUSED(p.norm.weight = NULL, ARGUMENT, "weight null");
    REFUSED(p.norm.epsilon = -1, ARGUMENT, "epsilon -1");
    REFUSED(p.norm.epsilon = NAN, ARGUMENT, "epsilon");
    REFUSED(p.batch.accumulate = true, ARGUMENT, "accumulate");
    REFUSED(p.batch.mixed_precision = true, ARGUMENT, "mixed_precision");
    REFUSED(p.batch.scale = 2, ARGUMENT, "scale");
    BAD_INPUT_ROWS(p.batch);
}

TEST(rmsnorm_forward_pass) {
    const call_type call = rmsnorm;
    const problem valid = valid_problem(call);
    check_norm_inputs(call);
    REFUSED(p.batch.y = NULL, ARGUMENT, "y null");
    REFUSED(p.batch.y = WRITABLE(p.batch.x) + 1, OVERLAP, "x y");
    REFUSED(p.batch.y = WRITABLE(p.norm.weight), OVERLAP, "y weight");
    assert_refused(swiglu_rmsnorm(WIDTH, NULL, &valid.batch), SWIGLU_ERROR_ARGUMENT, "norm");
    assert_refused(swiglu_rmsnorm(WIDTH, &valid.norm, NULL), SWIGLU_ERROR_ARGUMENT, "batch");
}

TEST(rmsnorm_backward_pass) {
    const call_type call = rmsnorm_backward;
    const problem valid = valid_problem(call);
    check_norm_inputs(call);
    REFUSED(p.norm_grads.dy = NULL, ARGUMENT, "dy null");
    REFUSED(p.norm_grads.dx = WRITABLE(p.batch.x), OVERLAP, "dx x");
    REFUSED(p.norm_grads.dx = WRITABLE(p.norm_grads.dy) + 1, OVERLAP, "dx dy");
    REFUSED(p.norm_grads.weight = WRITABLE(p.norm.weight), OVERLAP, "weight");
    assert_refused(swiglu_rmsnorm_backward(WIDTH, &valid.norm, &valid.batch, NULL),
                   SWIGLU_ERROR_ARGUMENT, "grads");
}

static swiglu_status fuse(const problem *p) {
    return swiglu_fuse(p->layout, p->rows, p->width, p->gate, p->up, p->both);
}

static swiglu_status unfuse(const problem *p) {
    return swiglu_unfuse(p->layout, p->rows, p->width, p->both, p->gate, p->up);
}

TEST(fusing_and_unfusing) {
    for (int back = 0; back < 2; back++) {
        const call_type call = back ? unfuse : fuse;
        const problem valid = valid_problem(call);
        REFUSED(p.layout = (swiglu_layout)33, ARGUMENT, "layout 33");
        REFUSED(p.rows = 0, ARGUMENT, "rows");
        REFUSED(p.width = 0, ARGUMENT, "columns");
        REFUSED(p.rows = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);
        REFUSED(p.gate = NULL, ARGUMENT, "gate null");
        REFUSED(p.up = NULL, ARGUMENT, "up null");
        REFUSED(p.both = NULL, ARGUMENT, "gate_up null");
        REFUSED(p.gate = p.both, OVERLAP, "gate_up");
        REFUSED(p.up = p.both + N, OVERLAP, "gate_up");
        if (back) REFUSED(p.up = p.gate, OVERLAP, "gate up");
    }
}

static swiglu_status decode(const problem *p) {
    return swiglu_decode(&p->matrix, p->rows, p->width, p->both);
}

TEST(decoding) {
    const call_type call = decode;
    const problem valid = valid_problem(call);
    REFUSED(p.matrix.data = NULL, ARGUMENT, "matrix null");
    REFUSED(p.both = NULL, ARGUMENT, "values null");
    REFUSED(p.rows = 0, ARGUMENT, "rows");
    REFUSED(p.width = 33, ARGUMENT, "Q8_0 33 32");
    REFUSED(p.rows = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);
    REFUSED(p.matrix.type = (swiglu_type)9, UNSUPPORTED, "Q8_1 9");
    REFUSED(p.matrix.bias = p.gate, ARGUMENT, "bias");
    REFUSED(p.matrix.data = p.both + 1, OVERLAP, "values");
    assert_refused(swiglu_decode(NULL, ROWS, WIDTH, valid.both), SWIGLU_ERROR_ARGUMENT, "matrix");
}

int main(void) {
    return RUN_TESTS(CASE(gating_forward), CASE(gating_backward), CASE(rmsnorm_forward_pass),
                     CASE(rmsnorm_backward_pass), CASE(fusing_and_unfusing), CASE(decoding));
}
