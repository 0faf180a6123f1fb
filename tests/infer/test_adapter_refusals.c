/* Bad adapters and gradients are refused with their numbers, and nothing is written. */
#include "support/adapter_case.h"
#include "support/refusals.h"

enum { D = 64, H = 32, TOKENS = 3, RANK = 4 };

static const swiglu_config config = {.d_model = D, .d_hidden = H};

typedef struct problem {
    swiglu_layer_desc desc;
    swiglu_layer *layer;
    swiglu_linear *linear;
    swiglu_adapters adapters;
    swiglu_batch batch;
    swiglu_layer_grads grads;
} problem;

static const swiglu_batch *adapted(problem *p) {
    p->batch.adapters = &p->adapters;
    return &p->batch;
}

static swiglu_status run(problem *p) {
    return p->linear ? swiglu_linear_run(p->linear, adapted(p))
                     : swiglu_layer_run(p->layer, adapted(p));
}

static swiglu_status go_back(problem *p) {
    return p->linear ? swiglu_linear_backward(p->linear, adapted(p), &p->grads)
                     : swiglu_layer_backward(p->layer, adapted(p), &p->grads);
}

static problem valid_problem(swiglu_form form) {
    swiglu_config own = config;
    own.form = form;
    problem p = {.adapters = random_adapters(&own, (ranks){RANK, RANK, RANK}),
                 .batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D)};
    if (form == SWIGLU_PROJECTION) {
        const swiglu_linear_desc desc =
            random_linear_desc(&(linear_case){.d_in = D, .d_out = H, .own_memory = true});
        p.linear = create_linear(&desc);
    } else {
        p.desc = random_layer_desc(&(layer_case){.config = own, .own_memory = true});
        p.layer = create_layer(&own, &p.desc);
    }
    p.grads = new_layer_grads(&own, adapted(&p));
    assert_ok(run(&p));
    assert_ok(go_back(&p));
    return p;
}

static swiglu_status (*const both_calls[])(problem *) = {run, go_back};

TEST(bad_adapters) {
    const problem valid = valid_problem(SWIGLU_GATED);
    for (size_t i = 0; i < COUNT(both_calls); i++) {
        swiglu_status (*const call)(problem *) = both_calls[i];
        REFUSED(p.adapters.gate.rank = 0, ARGUMENT, "adapters.gate.rank 0");
        REFUSED(p.adapters.up = (swiglu_adapter){.scale = 2}, ARGUMENT, "adapters.up.rank 0");
        REFUSED(p.adapters.down.rank = HUGE_SIZE, TOO_LARGE, "adapters.down.rank 64 32 " HUGE_TEXT);
        REFUSED(p.adapters.up.a = NULL, ARGUMENT, "adapters.up.a null");
        REFUSED(p.adapters.down.b = NULL, ARGUMENT, "adapters.down.b null");
        REFUSED(p.adapters.up.scale = NAN, ARGUMENT, "adapters.up.scale nan");
        REFUSED(p.adapters.gate.scale = INFINITY, ARGUMENT, "adapters.gate.scale inf");
    }
}

TEST(bad_batches_and_buffers) {
    problem valid = valid_problem(SWIGLU_GATED);
    float *spare = guarded_floats((size_t)TOKENS * 2 * H + 1);
    valid.batch.saved = spare;
    valid.batch.saved_bytes = sizeof(float) * TOKENS * 2 * H;
    for (size_t i = 0; i < COUNT(both_calls); i++) {
        swiglu_status (*const call)(problem *) = both_calls[i];
        REFUSED(p.batch.x = NULL, ARGUMENT, "x null");
        REFUSED(p.batch.x_stride = 63, ARGUMENT, "x stride 63 64");
        REFUSED(p.batch.y_stride = 63, ARGUMENT, "y stride 63 64");
        REFUSED(p.batch.tokens = HUGE_SIZE, BUFFER, "saved_bytes");
        BAD_THREADS(p.batch);
        REFUSED(p.batch.scale = NAN, ARGUMENT, "batch.scale");
        REFUSED(p.batch.monitor = (void *)spare, ARGUMENT, "monitor");
        REFUSED(p.batch.saved_bytes--, BUFFER, "saved_bytes 767 768");
        REFUSED(p.batch.saved = NULL, ARGUMENT, "saved null 768");
        REFUSED(p.batch.saved = (char *)spare + 1, ARGUMENT, "saved aligned");
        REFUSED((p.batch.workspace = guarded(9), p.batch.workspace_bytes = 9), BUFFER,
                "workspace_bytes 9");
    }
    swiglu_status (*const call)(problem *) = run;
    REFUSED(p.batch.saved = p.batch.y, OVERLAP, "saved y");
    REFUSED(p.batch.y = WRITABLE(p.adapters.up.a), OVERLAP, "adapters.up.a y 1024 768");
}

TEST(bad_gradients) {
    const problem valid = valid_problem(SWIGLU_GATED);
    swiglu_status (*const call)(problem *) = go_back;
    REFUSED(p.grads.dy = NULL, ARGUMENT, "dy null");
    REFUSED(p.adapters.up = (swiglu_adapter){0}, ARGUMENT, "grads.up.a adapters.up");
    REFUSED(p.grads.dx = WRITABLE(p.batch.x), OVERLAP, "dx x 768");
    REFUSED(p.grads.dx = WRITABLE(p.grads.dy) + 1, OVERLAP, "dx dy");
    REFUSED(p.grads.gate.a = p.grads.up.a, OVERLAP, "grads.gate.a grads.up.a 1024");
    REFUSED(p.grads.down.b = WRITABLE(p.adapters.down.b), OVERLAP, "grads.down.b adapters.down.b");
    REFUSED(p.grads.up.b = WRITABLE(p.desc.down.data), OVERLAP, "grads.up.b down");
    REFUSED((p.batch.saved = p.grads.dx, p.batch.saved_bytes = 768), OVERLAP, "saved dx");

    swiglu_batch bare = valid.batch;
    size_t bytes;
    bare.adapters = NULL;
    assert_refused(swiglu_layer_backward(valid.layer, &bare, &valid.grads), SWIGLU_ERROR_ARGUMENT,
                   "grads.gate.a adapters.gate");
    assert_null_refused(swiglu_layer_backward(NULL, &bare, &valid.grads), "layer");
    assert_null_refused(swiglu_linear_backward(NULL, &bare, &valid.grads), "linear");
    assert_null_refused(swiglu_layer_backward(valid.layer, NULL, &valid.grads), "batch");
    assert_null_refused(swiglu_layer_backward(valid.layer, &bare, NULL), "grads");
    assert_null_refused(swiglu_layer_backward_workspace_bytes(valid.layer, &bare, NULL), "bytes");
    assert_null_refused(swiglu_linear_backward_workspace_bytes(NULL, &bare, &bytes), "linear");
}

TEST(adapters_for_a_matrix_that_is_not_there) {
    for (size_t i = 0; i < COUNT(both_calls); i++) {
        swiglu_status (*const call)(problem *) = both_calls[i];
        problem valid = valid_problem(SWIGLU_PLAIN);
        REFUSED(p.adapters.gate = p.adapters.up, ARGUMENT, "adapters.gate matrix");
        valid = valid_problem(SWIGLU_GATED_UNIT);
        REFUSED(p.adapters.down = p.adapters.up, ARGUMENT, "adapters.down matrix");
        valid = valid_problem(SWIGLU_PROJECTION);
        REFUSED(p.adapters.down = p.adapters.up, ARGUMENT, "adapters.down linear adapters.up");
        REFUSED(p.adapters.up.b = NULL, ARGUMENT, "adapters.up.b null");
        REFUSED(p.batch.saved = guarded(4), ARGUMENT, "saved linear");
    }
}

TEST(calls_that_take_no_adapters) {
    problem p = valid_problem(SWIGLU_GATED), one = valid_problem(SWIGLU_PROJECTION);
    const swiglu_status status = SWIGLU_ERROR_ARGUMENT;
    const swiglu_experts experts = random_routing(&p.layer, 1, 1, TOKENS);
    assert_refused(swiglu_experts_run(&experts, adapted(&p)), status, "batch.adapters several");
    const swiglu_linears linears = {.layers = &one.linear, .count = 1, .y = &p.batch.y};
    one.batch.y = NULL;
    assert_refused(swiglu_linears_run(&linears, adapted(&one)), status, "batch.adapters several");
    const swiglu_weights weights = {
        .gate = p.desc.gate.data, .up = p.desc.up.data, .down = p.desc.down.data};
    assert_refused(swiglu_forward(&config, &weights, &p.batch), status, "batch.adapters");
    assert_refused(swiglu_rmsnorm(D, &(swiglu_norm){.weight = p.batch.x}, &p.batch), status,
                   "batch.adapters");
}

int main(void) {
    return RUN_TESTS(CASE(bad_adapters), CASE(bad_batches_and_buffers), CASE(bad_gradients),
                     CASE(adapters_for_a_matrix_that_is_not_there),
                     CASE(calls_that_take_no_adapters));
}
