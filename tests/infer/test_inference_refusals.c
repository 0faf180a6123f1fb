#include "support/refusals.h"

enum { TOKENS = 3, D = 64, H = 96, PLENTY = 1 << 20 };

typedef struct problem {
    swiglu_config config;
    swiglu_layer_desc desc;
    swiglu_linear_desc linear_desc;
    swiglu_layer *layers[3];
    swiglu_linear *linear;
    swiglu_batch batch;
    swiglu_importance importance;
    swiglu_experts experts;
    int32_t chosen[TOKENS * 2];
    size_t rank, ranks;
    void *result; /* guarded room for what a call returns */
} problem;

typedef swiglu_status (*call_type)(const problem *);

/* In guarded memory, so that it needs no destroying. */
static swiglu_layer *new_layer(layer_case c) {
    c.own_memory = true;
    const swiglu_layer_desc desc = random_layer_desc(&c);
    return create_layer(&c.config, &desc);
}

static problem valid_problem(call_type call) {
    layer_case c = uniform_layer(SWIGLU_Q8_0, D, H, (layer_mode){0});
    c.up = SWIGLU_F16;
    c.down = SWIGLU_I8_GROUPED;
    c.own_memory = true;
    problem p = {.config = c.config, .chosen = {0, 1, 2, 0, 1, 2}, .ranks = 2};
    p.desc = random_layer_desc(&c);
    p.linear_desc = random_linear_desc(&(linear_case){.d_in = D, .d_out = D, .own_memory = true});
    p.layers[0] = create_layer(&p.config, &p.desc);
    p.layers[1] = p.layers[2] = new_layer(c);
    p.linear = create_linear(&p.linear_desc);
    p.batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    p.batch.workspace = guarded(PLENTY);
    p.batch.workspace_bytes = PLENTY;
    p.importance = (swiglu_importance){random_floats(D, 1), random_floats(H, 1)};
    p.experts =
        (swiglu_experts){.count = 3, .per_token = 2, .weights = random_floats(TOKENS * 2, 1)};
    p.result = guarded(sizeof(swiglu_shard));
    assert_ok(call(&p));
    return p;
}

static swiglu_status layer_bytes(const problem *p) {
    return swiglu_layer_bytes(&p->config, &p->desc, p->result);
}

static swiglu_status layer_create(const problem *p) {
    return swiglu_layer_create(&p->config, &p->desc, p->result);
}

static swiglu_status layer_shard(const problem *p) {
    return swiglu_layer_shard(&p->config, &p->desc, p->rank, p->ranks, p->result);
}

static void check_matrices(call_type call, const problem valid) {
    REFUSED(p.desc.gate.data = NULL, ARGUMENT, "gate null");
    REFUSED(p.desc.up.data = NULL, ARGUMENT, "up null");
    REFUSED(p.desc.down.data = NULL, ARGUMENT, "down null");
    REFUSED(p.desc.gate.type = (swiglu_type)15, UNSUPPORTED, "gate Q8_K 15");
    REFUSED(p.desc.up.type = (swiglu_type)777, UNSUPPORTED, "up 777");
    REFUSED((p.desc.gate.type = SWIGLU_Q4_K, p.config.d_model = 14464), ARGUMENT,
            "gate Q4_K 14464 256");
    REFUSED(p.desc.gate.row_stride_bytes = 66, ARGUMENT, "gate stride 66 68");
    REFUSED(p.desc.up.row_stride_bytes = HUGE_SIZE, TOO_LARGE, "up " HUGE_TEXT);
    REFUSED(p.desc.up.bias_stride = 2, ARGUMENT, "up bias_stride");
    REFUSED(p.desc.up.scales = p.batch.x, ARGUMENT, "up scales");
    REFUSED(p.desc.gate.group_size = 32, ARGUMENT, "gate group_size");
    REFUSED(p.desc.down.scales = NULL, ARGUMENT, "down scales");
    REFUSED(p.desc.down.group_size = 48, ARGUMENT, "down group_size 48");
    REFUSED(p.desc.down.group_size = 64, ARGUMENT, "down 96 64");
    REFUSED(p.desc.down.scales_stride = 2, ARGUMENT, "scales stride 2 3");
    REFUSED(p.desc.up.transposed = true, ARGUMENT, "up transposed pack");
    REFUSED(p.desc.gate.transposed = p.desc.pack = true, ARGUMENT, "gate transposed");
}

static void check_options(call_type call, const problem valid) {
    REFUSED(p.config.d_model = 0, ARGUMENT, "d_model");
    REFUSED(p.config.d_hidden = HUGE_SIZE, TOO_LARGE, "d_hidden " HUGE_TEXT);
    REFUSED(p.config.gemm = SWIGLU_GEMM_BLAS, ARGUMENT, "gemm");
    REFUSED(p.config.form = SWIGLU_PLAIN, ARGUMENT, "gate");
    REFUSED(p.config.form = SWIGLU_GATED_UNIT, ARGUMENT, "down");
    REFUSED(p.desc.bf16_activations = true, ARGUMENT, "bf16_activations");
    REFUSED((p.desc.gate = p.desc.down = p.desc.up, p.desc.int8_activations = true), ARGUMENT,
            "int8_activations");
    REFUSED(p.desc.normalize = true, ARGUMENT, "weight null");
    REFUSED(p.desc.norm.weight = p.batch.x, ARGUMENT, "normalize");
    REFUSED(p.desc.norm.epsilon = 1, ARGUMENT, "normalize");
    REFUSED(p.result = NULL, ARGUMENT, "null");
}

TEST(every_call_checks_a_description) {
    const call_type calls[] = {layer_bytes, layer_create, layer_shard};
    for (size_t i = 0; i < COUNT(calls); i++) {
        describe_case("call %zu", i);
        const problem valid = valid_problem(calls[i]);
        check_matrices(calls[i], valid);
        check_options(calls[i], valid);
        release_guarded();
    }
}

TEST(creating_a_layer) {
    const call_type call = layer_create;
    const problem valid = valid_problem(call);
    REFUSED(p.desc.memory_bytes--, BUFFER, "memory");
    REFUSED(p.desc.memory_bytes = 17, BUFFER, "memory 17");
    REFUSED(p.desc.memory = NULL, ARGUMENT, "memory");
    REFUSED(p.desc.up.data = p.desc.memory, OVERLAP, "memory up");
    BAD_THREADS(p.desc);
}

static swiglu_status linear_create(const problem *p) {
    return swiglu_linear_create(&p->linear_desc, p->result);
}

TEST(creating_a_linear_layer) {
    const call_type call = linear_create;
    const problem valid = valid_problem(call);
    REFUSED(p.linear_desc.d_in = 0, ARGUMENT, "d_in");
    REFUSED(p.linear_desc.d_out = 0, ARGUMENT, "d_out");
    REFUSED(p.linear_desc.d_out = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);
    REFUSED(p.linear_desc.weight.data = NULL, ARGUMENT, "weight null");
    REFUSED(p.linear_desc.weight.type = SWIGLU_Q6_K, ARGUMENT, "weight Q6_K 64 256");
    REFUSED(p.linear_desc.bf16_activations = true, ARGUMENT, "bf16_activations");
    REFUSED(p.linear_desc.int8_activations = true, ARGUMENT, "int8_activations");
    REFUSED(p.linear_desc.normalize = true, ARGUMENT, "weight null");
    REFUSED(p.linear_desc.memory_bytes--, BUFFER, "memory");
    REFUSED(p.result = NULL, ARGUMENT, "linear null");
    BAD_THREADS(p.linear_desc);
}

TEST(sharding) {
    const call_type call = layer_shard;
    const problem valid = valid_problem(call);
    REFUSED(p.ranks = 0, ARGUMENT, "ranks");
    REFUSED(p.rank = 2, ARGUMENT, "rank 2");
    REFUSED(p.ranks = 4, ARGUMENT, "ranks 4"); /* down has three blocks */
    REFUSED((p.config.form = SWIGLU_GATED_UNIT, p.desc.down = (swiglu_matrix){0}), ARGUMENT,
            "down");
}

static swiglu_status layer_run(const problem *p) {
    return swiglu_layer_run(p->layers[0], &p->batch);
}

static swiglu_status linear_run(const problem *p) {
    return swiglu_linear_run(p->linear, &p->batch);
}

static swiglu_status calibrate(const problem *p) {
    return swiglu_layer_calibrate(p->layers[0], &p->batch, &p->importance);
}

static swiglu_status experts_run(const problem *p) {
    swiglu_experts experts = p->experts;
    experts.layers = p->layers;
    experts.chosen = p->chosen;
    return swiglu_experts_run(&experts, &p->batch);
}

TEST(every_run_checks_its_batch) {
    const call_type calls[] = {layer_run, linear_run, calibrate, experts_run};
    for (size_t i = 0; i < COUNT(calls); i++) {
        describe_case("call %zu", i);
        const call_type call = calls[i];
        const problem valid = valid_problem(call);
        const void *weights =
            call == linear_run ? valid.linear_desc.weight.data : valid.desc.up.data;
        BAD_INPUT_ROWS(p.batch);
        REFUSED((p.layers[0] = NULL, p.linear = NULL), ARGUMENT, "null");
        REFUSED(p.batch.y = NULL, ARGUMENT, "y null");
        if (call == linear_run || call == experts_run)
            REFUSED(p.batch.saved = p.result, ARGUMENT, "saved");
        REFUSED(p.batch.monitor = p.result, ARGUMENT, "monitor");
        REFUSED(p.batch.workspace_bytes = 17, BUFFER, "workspace 17");
        REFUSED(p.batch.workspace = NULL, ARGUMENT, "workspace");
        REFUSED(p.batch.x = p.batch.y + 1, OVERLAP, "x y");
        REFUSED((p.batch.x = p.batch.y, p.batch.x_stride = D + 1), OVERLAP, "x y");
        REFUSED(p.batch.x = p.batch.workspace, OVERLAP, "x workspace");
        REFUSED(p.batch.y = p.batch.workspace, OVERLAP, "y workspace");
        REFUSED(p.batch.y = WRITABLE(weights), OVERLAP, "y");
        release_guarded();
    }
}

TEST(calibrating) {
    const call_type call = calibrate;
    const problem valid = valid_problem(call);
    const layer_case int8 = uniform_layer(SWIGLU_Q8_0, D, H, (layer_mode){.rounds = true});
    swiglu_layer *rounding = new_layer(int8);
    REFUSED(p.layers[0] = rounding, ARGUMENT, "int8_activations");
    swiglu_layer *narrowing = new_layer(uniform_layer(SWIGLU_BF16, D, H, mode_number(2)));
    REFUSED(p.layers[0] = narrowing, ARGUMENT, "bf16_activations");
    REFUSED(p.batch.mixed_precision = true, ARGUMENT, "mixed_precision calibration");
    REFUSED(p.importance.input = p.importance.hidden, OVERLAP, "input hidden");
    REFUSED(p.importance.hidden = p.batch.y, OVERLAP, "hidden y");
}

TEST(routing_to_experts) {
    const call_type call = experts_run;
    const problem valid = valid_problem(call);
    layer_case c = uniform_layer(SWIGLU_F32, 48, H, (layer_mode){0});
    swiglu_layer *narrower = new_layer(c);
    c.config = (swiglu_config){.d_model = D, .d_hidden = D, .form = SWIGLU_GATED_UNIT};
    swiglu_layer *without_down = new_layer(c);
    REFUSED(p.chosen[5] = 77, ARGUMENT, "token 2 77 3");
    REFUSED(p.chosen[5] = 3, ARGUMENT, "token 2 3");
    REFUSED(p.experts.weights = NULL, ARGUMENT, "weights null");
    REFUSED(p.experts.weights = p.batch.y, OVERLAP, "weights y");
    REFUSED(p.experts.count = 0, ARGUMENT, "count");
    REFUSED(p.experts.per_token = 0, ARGUMENT, "per_token");
    REFUSED(p.layers[2] = narrower, ARGUMENT, "d_model 48 64");
    REFUSED(p.layers[2] = without_down, ARGUMENT, "down");
}

TEST(null_structs) {
    const problem p = valid_problem(layer_run);
    swiglu_experts experts = p.experts;
    assert_null_refused(swiglu_experts_run(&experts, &p.batch), "layers");
    experts.layers = p.layers;
    assert_null_refused(swiglu_experts_run(&experts, &p.batch), "chosen");
    assert_null_refused(swiglu_experts_run(&experts, NULL), "batch");
    assert_null_refused(swiglu_experts_run(NULL, &p.batch), "experts");
    assert_null_refused(swiglu_experts_workspace_bytes(&experts, &p.batch, NULL), "bytes");
    assert_null_refused(swiglu_layer_bytes(NULL, &p.desc, p.result), "config");
    assert_null_refused(swiglu_layer_create(&p.config, NULL, p.result), "desc");
    assert_null_refused(swiglu_layer_shard(&p.config, NULL, 0, 1, p.result), "desc");
    assert_null_refused(swiglu_layer_workspace_bytes(NULL, &p.batch, p.result), "layer");
    assert_null_refused(swiglu_layer_workspace_bytes(p.layers[0], &p.batch, NULL), "bytes");
    assert_null_refused(swiglu_layer_run(p.layers[0], NULL), "batch");
    assert_null_refused(swiglu_layer_calibrate(p.layers[0], &p.batch, NULL), "importance");
    assert_null_refused(swiglu_linear_bytes(NULL, p.result), "desc");
    assert_null_refused(swiglu_linear_bytes(&p.linear_desc, NULL), "bytes");
    assert_null_refused(swiglu_linear_used_bytes(NULL, p.result), "linear");
    assert_null_refused(swiglu_linear_used_bytes(p.linear, NULL), "bytes");
    assert_null_refused(swiglu_linear_create(NULL, p.result), "desc");
    assert_null_refused(swiglu_linear_workspace_bytes(p.linear, NULL, p.result), "batch");
}

int main(void) {
    return RUN_TESTS(CASE(every_call_checks_a_description), CASE(creating_a_layer),
                     CASE(creating_a_linear_layer), CASE(sharding),
                     CASE(every_run_checks_its_batch), CASE(calibrating), CASE(routing_to_experts),
                     CASE(null_structs));
}
