/* Bad scales, packed matrices, groups of linear layers and routing tables. */
#include <math.h>

#include "support/refusals.h"

enum { D = 64, H = 96, TOKENS = 2 };

typedef struct problem {
    swiglu_config config;
    swiglu_layer_desc desc;
    swiglu_linear *linears[17];
    size_t count;
    float *y[17];
    size_t y_strides[17];
    swiglu_layer *layers[2];
    int32_t chosen[TOKENS];
    size_t per_token;
    swiglu_batch batch;
    void *result;
} problem;

/* In guarded memory, so that it needs no destroying. */
static swiglu_linear *new_linear(size_t d_in, bool pack, bool normalize) {
    const swiglu_linear_desc desc = random_linear_desc(&(linear_case){
        .d_in = d_in, .d_out = H, .mode.pack = pack, .normalize = normalize, .own_memory = true});
    return create_linear(&desc);
}

static problem valid_problem(swiglu_status (*call)(const problem *)) {
    problem p = {.config = {.d_model = D, .d_hidden = H}, .count = 16, .per_token = 1};
    p.desc = random_layer_desc(&(layer_case){.config = p.config, .own_memory = true});
    swiglu_linear *packed = new_linear(D, true, false);
    p.desc.gate = (swiglu_matrix){.packed = packed};
    p.layers[0] = create_layer(&p.config, &p.desc);
    p.linears[0] = new_linear(D, false, false);
    for (size_t i = 1; i < 17; i++) p.linears[i] = packed;
    for (size_t i = 0; i < 17; i++) p.y[i] = guarded_floats(TOKENS * H);
    p.batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    p.result = guarded(sizeof(swiglu_shard));
    assert_ok(call(&p));
    return p;
}

static swiglu_status layer_create(const problem *p) {
    return swiglu_layer_create(&p->config, &p->desc, p->result);
}

TEST(scales_and_packed_matrices) {
    swiglu_status (*const call)(const problem *) = layer_create;
    const problem valid = valid_problem(call);
    const swiglu_linear *narrow = new_linear(32, true, false);
    REFUSED(p.desc.up.scale = NAN, ARGUMENT, "up scale nan");
    REFUSED(p.desc.down.scale = -INFINITY, ARGUMENT, "down scale -inf");
    swiglu_linear *whole = create_linear(
        &(swiglu_linear_desc){.d_in = D,
                              .d_out = valid.config.d_hidden,
                              .pack = true,
                              .weight = {.data = random_floats(D * valid.config.d_hidden, 1),
                                         .bias = random_floats(valid.config.d_hidden, 1),
                                         .scale = 3}});
    REFUSED(p.desc.gate.packed = p.linears[0], ARGUMENT, "gate.packed borrows pack");
    REFUSED(p.desc.gate.packed = narrow, ARGUMENT, "gate.packed 32 64");
    REFUSED(p.config.d_hidden = 32, ARGUMENT, "gate.packed 96 32");
    REFUSED(p.desc.gate.data = p.batch.x, ARGUMENT, "gate.data gate.packed");
    REFUSED(p.desc.gate.type = SWIGLU_F16, ARGUMENT, "gate.type");
    REFUSED(p.desc.gate.row_stride_bytes = 256, ARGUMENT, "gate.row_stride_bytes");
    REFUSED(p.desc.gate = ((swiglu_matrix){.packed = whole, .bias = p.batch.x}), ARGUMENT,
            "gate.bias gate.packed has");
    REFUSED(p.desc.gate = ((swiglu_matrix){.packed = whole, .scale = 2}), ARGUMENT,
            "gate.scale gate.packed has");
    REFUSED(p.desc.gate.bias_stride = 1, ARGUMENT, "gate.bias_stride");
    REFUSED(p.desc.gate.scales = p.batch.x, ARGUMENT, "gate.scales");
    REFUSED(p.desc.gate.scales_stride = 1, ARGUMENT, "gate.scales_stride");
    REFUSED(p.desc.gate.group_size = 32, ARGUMENT, "gate.group_size");
    REFUSED(p.desc.gate.transposed = true, ARGUMENT, "gate.transposed");
    REFUSED(p.desc.gate.scale = NAN, ARGUMENT, "gate.scale nan");
    REFUSED(p.config.form = SWIGLU_PROJECTION, ARGUMENT, "gate projection");
    REFUSED(p.config.form = SWIGLU_PLAIN, ARGUMENT, "gate plain");
    REFUSED((p.config.form = SWIGLU_PLAIN, p.desc.gate = (swiglu_matrix){.scale = 2}), ARGUMENT,
            "gate plain");
    REFUSED(p.desc.int8_activations = true, ARGUMENT, "int8_activations");
    REFUSED(p.desc.memory = (char *)p.linears[1] + 4096, OVERLAP, "memory gate.packed");
    assert_refused(swiglu_layer_shard(&valid.config, &valid.desc, 0, 2, valid.result),
                   SWIGLU_ERROR_ARGUMENT, "gate.packed split");
    swiglu_linear_destroy(whole);
}

static swiglu_status linears_run(const problem *p) {
    swiglu_batch batch = p->batch;
    batch.y = NULL;
    return swiglu_linears_run(&(swiglu_linears){p->linears, p->count, p->y, p->y_strides}, &batch);
}

TEST(groups_of_linear_layers) {
    swiglu_status (*const call)(const problem *) = linears_run;
    const problem valid = valid_problem(call);
    swiglu_linear *narrow = new_linear(32, true, false);
    swiglu_linear *normed[] = {new_linear(D, true, true), new_linear(D, true, true)};
    REFUSED(p.count = 0, ARGUMENT, "count");
    REFUSED(p.count = 17, TOO_LARGE, "count 17 16");
    REFUSED(p.linears[3] = NULL, ARGUMENT, "layers[3] null");
    REFUSED(p.linears[3] = narrow, ARGUMENT, "layers[3] 32 64");
    REFUSED(p.linears[3] = normed[0], ARGUMENT, "layers[3] norm");
    REFUSED((p.linears[0] = normed[0], p.linears[1] = normed[1]), ARGUMENT, "layers[1] norm");
    REFUSED(p.y[15] = NULL, ARGUMENT, "y[15] null");
    REFUSED(p.y_strides[2] = 95, ARGUMENT, "y_strides[2] 95 96");
    REFUSED(p.y[2] = p.y[1], OVERLAP, "y[2] y[1]");
    REFUSED(p.batch.x = p.y[4], OVERLAP, "x y[4]");
    REFUSED(p.y[2] = (float *)p.linears[1] + 1024, OVERLAP, "y[2] layer");
    REFUSED(p.batch.y_stride = H, ARGUMENT, "batch.y_stride");
    REFUSED(p.batch.x = NULL, ARGUMENT, "x null");
    REFUSED((p.batch.workspace = p.result, p.batch.workspace_bytes = 17), BUFFER, "workspace 17");
    BAD_THREADS(p.batch);
    const swiglu_linears one = {.layers = valid.linears, .count = 1};
    assert_refused(swiglu_linears_run(&one, &valid.batch), SWIGLU_ERROR_ARGUMENT, "batch.y");
    assert_null_refused(swiglu_linears_run(&one, &(swiglu_batch){.tokens = 1}), "linears.y");
    assert_null_refused(swiglu_linears_run(&one, NULL), "batch");
    assert_null_refused(swiglu_linears_run(NULL, &valid.batch), "linears");
    assert_null_refused(swiglu_linears_workspace_bytes(&one, &valid.batch, NULL), "bytes");
}

static swiglu_status experts_run(const problem *p) {
    return swiglu_experts_run(&(swiglu_experts){.layers = p->layers,
                                                .count = 2,
                                                .per_token = p->per_token,
                                                .chosen = p->chosen,
                                                .weights = (float[TOKENS]){1, 1}},
                              &p->batch);
}

TEST(routing_tables) {
    swiglu_status (*const call)(const problem *) = experts_run;
    const problem valid = valid_problem(call);
    REFUSED(p.chosen[0] = -2, ARGUMENT, "token 0 -2");
    REFUSED(p.chosen[1] = 1, ARGUMENT, "token 1 layers[1] null");
    REFUSED((p.chosen[0] = p.chosen[1] = -1, p.layers[0] = NULL), ARGUMENT, "all null d_model");
    REFUSED(p.per_token = 257, TOO_LARGE, "per_token 257 256");
    REFUSED(p.batch.y = (float *)p.linears[1] + 1024, OVERLAP, "y gate.packed");
}

int main(void) {
    return RUN_TESTS(CASE(scales_and_packed_matrices), CASE(groups_of_linear_layers),
                     CASE(routing_tables));
}
