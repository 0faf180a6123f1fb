#include "support/refusals.h"

enum { TOKENS = 3, D = 64, H = 40, PLENTY = 1 << 20 };

typedef struct problem {
    swiglu_config config;
    swiglu_weights weights;
    swiglu_batch batch;
    swiglu_grads grads;
    swiglu_fused_weights fused;
    swiglu_fused_grads fused_grads;
} problem;

typedef swiglu_status (*call_type)(const problem *);

static swiglu_status forward(const problem *p) {
    return swiglu_forward(&p->config, &p->weights, &p->batch);
}

static swiglu_status backward(const problem *p) {
    return swiglu_backward(&p->config, &p->weights, &p->batch, &p->grads);
}

static swiglu_status fused_forward(const problem *p) {
    return swiglu_fused_forward(&p->config, &p->fused, &p->batch);
}

static swiglu_status fused_backward(const problem *p) {
    return swiglu_fused_backward(&p->config, &p->fused, &p->batch, &p->fused_grads);
}

static problem valid_problem(call_type call) {
    const swiglu_config config = {.d_model = D, .d_hidden = H};
    const training_step s = random_training_step(
        &(training_case){.config = config, .tokens = TOKENS, .biases = ALL_THREE, .saved = true});
    problem p = {config,
                 s.weights,
                 s.batch,
                 s.grads,
                 {.gate_up = random_floats(2 * H * D, 1), .down = s.weights.down},
                 {.dy = s.grads.dy, .dx = s.grads.dx, .gate_up = guarded_floats(2 * H * D)}};
    p.batch.workspace = guarded(PLENTY);
    p.batch.workspace_bytes = PLENTY;
    assert_ok(call(&p));
    return p;
}

static void check_config(call_type call, const problem valid) {
    REFUSED(p.config.d_model = 0, ARGUMENT, "d_model");
    REFUSED(p.config.d_hidden = 0, ARGUMENT, "d_hidden");
    REFUSED(p.config.d_hidden = HUGE_SIZE, TOO_LARGE, "d_hidden " HUGE_TEXT);
    REFUSED(p.config.form = (swiglu_form)33, ARGUMENT, "form 33");
    REFUSED(p.config.gemm = (swiglu_gemm)33, ARGUMENT, "gemm 33");
    REFUSED(p.config.activation.function = (swiglu_function)55, ARGUMENT, "function 55");
    REFUSED((p.config.form = SWIGLU_PLAIN, p.config.activation.gate_max = 7), ARGUMENT, "plain");
    REFUSED((p.config.form = SWIGLU_PLAIN, p.config.activation.up_offset = 1), ARGUMENT, "plain");
    if (GEMMS == 1) REFUSED(p.config.gemm = SWIGLU_GEMM_BLAS, UNSUPPORTED, "BLAS");
}

static void check_batch(call_type call, const problem valid) {
    BAD_INPUT_ROWS(p.batch);
    REFUSED(p.batch.accumulate = true, ARGUMENT, "accumulate");
    REFUSED(p.batch.scale = 2, ARGUMENT, "scale");
    REFUSED(p.batch.workspace_bytes = 17, BUFFER, "workspace 17");
    REFUSED(p.batch.workspace = NULL, ARGUMENT, "workspace");
    REFUSED(p.batch.saved_bytes--, BUFFER, "saved 959 960");
    REFUSED(p.batch.saved = NULL, ARGUMENT, "saved");
    REFUSED(p.batch.saved = p.batch.workspace, OVERLAP, "saved workspace");
    REFUSED(p.batch.x = p.batch.workspace, OVERLAP, "x workspace");
}

TEST(every_entry_point_checks_config_and_batch) {
    const call_type calls[] = {forward, backward, fused_forward, fused_backward};
    for (size_t i = 0; i < COUNT(calls); i++) {
        describe_case("call %zu", i);
        const problem valid = valid_problem(calls[i]);
        check_config(calls[i], valid);
        check_batch(calls[i], valid);
        release_guarded();
    }
}

TEST(weights_must_match_the_form) {
    for (int back = 0; back < 2; back++) {
        const call_type call = back ? backward : forward;
        const problem valid = valid_problem(call);
        REFUSED(p.weights.gate = NULL, ARGUMENT, "gate null");
        REFUSED(p.weights.up = NULL, ARGUMENT, "up null");
        REFUSED(p.weights.down = NULL, ARGUMENT, "down null");
        REFUSED(p.config.form = SWIGLU_PLAIN, ARGUMENT, "gate");
        REFUSED((p.config.form = SWIGLU_PLAIN, p.weights.gate = NULL), ARGUMENT, "gate");
        REFUSED(p.config.form = SWIGLU_GATED_UNIT, ARGUMENT, "down");
        REFUSED((p.config.form = SWIGLU_GATED_UNIT, p.weights.down = NULL), ARGUMENT, "down");
    }
}

TEST(fused_weights) {
    for (int back = 0; back < 2; back++) {
        const call_type call = back ? fused_backward : fused_forward;
        const problem valid = valid_problem(call);
        REFUSED(p.fused.gate_up = NULL, ARGUMENT, "gate_up null");
        REFUSED(p.fused.down = NULL, ARGUMENT, "down null");
        REFUSED(p.fused.layout = (swiglu_layout)33, ARGUMENT, "layout 33");
        REFUSED(p.config.form = SWIGLU_PLAIN, ARGUMENT, "plain");
        REFUSED(p.batch.y = p.fused_grads.dx = WRITABLE(p.fused.gate_up) + H * D, OVERLAP,
                "gate_up");
        if (back)
            REFUSED(p.fused_grads.down = p.fused_grads.gate_up + H * D, OVERLAP, "gate_up down");
    }
}

TEST(forward_outputs) {
    const call_type call = forward;
    const problem valid = valid_problem(call);
    REFUSED(p.batch.y = NULL, ARGUMENT, "y null");
    REFUSED(p.batch.y = WRITABLE(p.batch.x), OVERLAP, "x y");
    REFUSED(p.batch.y = WRITABLE(p.weights.down), OVERLAP, "y down");
    REFUSED(p.weights.up_bias = p.batch.y + 1, OVERLAP, "y bias");
    REFUSED(p.batch.y = p.batch.saved, OVERLAP, "y saved");
    REFUSED(p.batch.monitor = &(swiglu_monitor){.threshold = -1}, ARGUMENT, "threshold -1");
    REFUSED(p.batch.monitor = &(swiglu_monitor){.threshold = NAN}, ARGUMENT, "threshold");
}

TEST(backward_outputs) {
    const call_type call = backward;
    problem valid = valid_problem(call);
    REFUSED(p.grads.dy = NULL, ARGUMENT, "dy null");
    REFUSED(p.grads.dx = WRITABLE(p.batch.x), OVERLAP, "dx x");
    REFUSED(p.grads.dy = p.grads.dx + 1, OVERLAP, "dx dy");
    REFUSED((p.grads.dy = p.grads.dx, p.batch.y_stride = D + 1), OVERLAP, "dx dy");
    REFUSED(p.grads.up = p.grads.gate, OVERLAP, "gate up");
    REFUSED(p.grads.down = WRITABLE(p.weights.down), OVERLAP, "down");
    REFUSED(p.grads.up_bias = p.batch.saved, OVERLAP, "bias saved");
    REFUSED((p.weights.up_bias = p.batch.saved = NULL, p.batch.saved_bytes = 0), ARGUMENT,
            "grads.up_bias null `saved`");

    valid.config.form = SWIGLU_PLAIN;
    valid.weights.gate = valid.weights.gate_bias = NULL;
    REFUSED(p.grads.gate_bias = NULL, ARGUMENT, "gate");
    REFUSED(p.grads.gate = NULL, ARGUMENT, "gate");
}

TEST(null_structs) {
    const problem p = valid_problem(forward);
    size_t *bytes = guarded(sizeof *bytes);
    assert_null_refused(swiglu_forward(NULL, &p.weights, &p.batch), "config");
    assert_null_refused(swiglu_forward(&p.config, NULL, &p.batch), "weights");
    assert_null_refused(swiglu_forward(&p.config, &p.weights, NULL), "batch");
    assert_null_refused(swiglu_backward(&p.config, NULL, &p.batch, &p.grads), "weights");
    assert_null_refused(swiglu_backward(&p.config, &p.weights, &p.batch, NULL), "grads");
    assert_null_refused(swiglu_fused_forward(NULL, &p.fused, &p.batch), "config");
    assert_null_refused(swiglu_fused_forward(&p.config, NULL, &p.batch), "weights");
    assert_null_refused(swiglu_fused_backward(&p.config, &p.fused, NULL, &p.fused_grads), "batch");
    assert_null_refused(swiglu_fused_backward(&p.config, &p.fused, &p.batch, NULL), "grads");
    assert_null_refused(swiglu_forward_workspace_bytes(NULL, &p.batch, bytes), "config");
    assert_null_refused(swiglu_forward_workspace_bytes(&p.config, &p.batch, NULL), "bytes");
    assert_null_refused(swiglu_backward_workspace_bytes(&p.config, NULL, bytes), "batch");
}

int main(void) {
    return RUN_TESTS(CASE(every_entry_point_checks_config_and_batch),
                     CASE(weights_must_match_the_form), CASE(fused_weights), CASE(forward_outputs),
                     CASE(backward_outputs), CASE(null_structs));
}
