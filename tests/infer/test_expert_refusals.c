/* What is refused of the experts' adapters and of their backward. */
#include "support/adapter_case.h"
#include "support/refusals.h"

/* More experts than the check of their gradients sorts at once. */
enum { D = 64, H = 8, TOKENS = 3, EXPERTS = 70, RANK = 2, SIZE = RANK * D };

typedef struct problem {
    swiglu_layer *layers[EXPERTS];
    swiglu_adapters adapters[EXPERTS];
    swiglu_adapter_grads up[EXPERTS];
    int32_t chosen[TOKENS];
    float weights[TOKENS];
    bool has_adapters;
    const float *gate_matrix;
    swiglu_batch batch;
    swiglu_experts_grads grads;
} problem;

static swiglu_experts experts_of(const problem *p) {
    return (swiglu_experts){.layers = p->layers,
                            .count = EXPERTS,
                            .per_token = 1,
                            .chosen = p->chosen,
                            .weights = p->weights,
                            .adapters = p->has_adapters ? p->adapters : NULL};
}

static swiglu_status run(problem *p) {
    const swiglu_experts experts = experts_of(p);
    return swiglu_experts_run(&experts, &p->batch);
}

static swiglu_status go_back(problem *p) {
    const swiglu_experts experts = experts_of(p);
    p->grads.up = p->up;
    return swiglu_experts_backward(&experts, &p->batch, &p->grads);
}

/* The experts share one layer and one B, which are only read. Their gradients lie in no order. */
static problem valid_problem(void) {
    const layer_case c = {.config = {.d_model = D, .d_hidden = H}, .own_memory = true};
    const swiglu_layer_desc desc = random_layer_desc(&c);
    swiglu_layer *layer = create_layer(&c.config, &desc);
    const float *a = random_floats(EXPERTS * SIZE, 1), *b = random_floats(H * RANK, 1);
    float *da = guarded_floats(EXPERTS * SIZE);
    problem p = {.chosen = {2, 5, 2},
                 .weights = {1, 0, 1},
                 .has_adapters = true,
                 .gate_matrix = desc.gate.data,
                 .batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D),
                 .grads = {.dy = random_floats(TOKENS * D, 1),
                           .dx = guarded_floats(TOKENS * D),
                           .weights = guarded_floats(TOKENS)}};
    for (size_t e = 0; e < EXPERTS; e++) {
        p.layers[e] = layer;
        p.adapters[e].up = (swiglu_adapter){.a = a + e * SIZE, .b = b, .rank = RANK};
        p.up[e].a = da + e * 37 % EXPERTS * SIZE;
    }
    problem copy = p;
    assert_ok(run(&copy));
    assert_ok(go_back(&copy));
    return p;
}

TEST(bad_adapters_and_batches) {
    const problem valid = valid_problem();
    for (size_t i = 0; i < 2; i++) {
        swiglu_status (*const call)(problem *) = i ? go_back : run;
        REFUSED(p.adapters[2].up.rank = 0, ARGUMENT, "expert 2: adapters.up.rank");
        REFUSED(p.adapters[2].up.b = NULL, ARGUMENT, "expert 2: adapters.up.b null");
        REFUSED(p.adapters[2].up.a = i ? p.grads.dx : p.batch.y, OVERLAP,
                "expert 2: adapters.up.a");
        REFUSED(p.batch.adapters = p.adapters, ARGUMENT, "batch.adapters experts.adapters");
        REFUSED(p.batch.saved_bytes = 4, ARGUMENT, "saved several");
        REFUSED(p.chosen[1] = EXPERTS, ARGUMENT, "token 1 70");
        REFUSED((p.batch.workspace = guarded(64), p.batch.workspace_bytes = 64), BUFFER,
                "workspace 64");
        BAD_INPUT_ROWS(p.batch);
    }
}

TEST(bad_gradients) {
    swiglu_status (*const call)(problem *) = go_back;
    const problem valid = valid_problem();
    REFUSED(p.grads.dy = NULL, ARGUMENT, "dy null");
    REFUSED(p.grads.dx = WRITABLE(p.batch.x), OVERLAP, "dx x");
    REFUSED(p.grads.weights = p.weights, OVERLAP, "grads.weights experts.weights");
    REFUSED(p.has_adapters = false, ARGUMENT, "grads.up experts.adapters null");
    REFUSED(p.grads.down = valid.up, ARGUMENT, "expert 0: grads.down.a adapters.down");
    REFUSED(p.layers[9] = NULL, ARGUMENT, "expert 9 experts.layers[9] null");
    REFUSED((p.layers[5] = NULL, p.up[5].a = NULL), ARGUMENT,
            "token 1 experts.layers[5] null grads.weights");
    REFUSED(p.up[9].a = p.grads.dx, OVERLAP, "expert 9: grads.up.a dx");
    REFUSED(p.up[9].a = WRITABLE(p.gate_matrix), OVERLAP, "expert 9: grads.up.a gate");
    REFUSED(p.up[9].a = p.up[3].a, OVERLAP, "expert 9: grads.up.a 3");
    REFUSED(p.up[69].b = p.up[3].a + SIZE - 1, OVERLAP, "expert 69: grads.up.b");
    REFUSED(p.up[68].a = WRITABLE(p.adapters[1].up.a), OVERLAP, "expert 1: adapters.up.a 68");

    const swiglu_experts experts = experts_of(&valid);
    assert_null_refused(swiglu_experts_backward(NULL, &valid.batch, &valid.grads), "experts");
    assert_null_refused(swiglu_experts_backward(&experts, NULL, &valid.grads), "batch");
    assert_null_refused(swiglu_experts_backward(&experts, &valid.batch, NULL), "grads");
    assert_null_refused(swiglu_experts_backward_workspace_bytes(&experts, &valid.batch, NULL),
                        "bytes");

    problem unweighed = valid;
    unweighed.layers[5] = NULL;
    unweighed.up[5].a = unweighed.grads.weights = NULL;
    assert_ok(go_back(&unweighed));
}

int main(void) { return RUN_TESTS(CASE(bad_adapters_and_batches), CASE(bad_gradients)); }
