/* Running one layer on a batch, and calibrating it. */
#include "infer/adapters.h"
#include "infer/batch.h"

swiglu_status swiglu_layer_workspace_bytes(const swiglu_layer *layer, const swiglu_batch *batch,
                                           size_t *bytes) {
    REQUIRE(layer, "layer");
    token_tile t = {.jobs = &(layer_job){.layer = layer}, .job_count = 1};
    job_adapters adapters;
    TRY(swiglu_adopt_adapters(batch, &adapters, &t));
    return swiglu_count_dense_workspace(batch, &t, bytes);
}

typedef struct input_squares {
    const operand *reader;
    input in;
    float *sums;
} input_squares;

static void add_input_squares(void *arg, size_t begin, size_t end) {
    const input_squares *s = arg;
    for (size_t token = 0; token < s->in.tokens; token++) {
        const float *values = input_at(s->reader, s->in, token, begin);
        active_kernels()->scale_product(end - begin, (const float *[]){values, values, NULL}, 1, 0,
                                        s->sums + begin, true);
    }
}

static void gather_importance(const token_tile *t, role reader, float *sums) {
    input_squares s = {&t->jobs->layer->matrices[reader], t->jobs->inputs[reader], sums};
    if (sums) swiglu_run_ranges(&t->workers, s.reader->depth, SLICE, add_input_squares, &s);
}

static swiglu_status run_one_layer(const swiglu_layer *layer, const swiglu_batch *batch,
                                   swiglu_importance importance) {
    REQUIRE(layer, "layer");
    token_tile t = {
        .jobs = &(layer_job){.layer = layer}, .job_count = 1, .outputs = &(output_rows){0}};
    size_t bytes;
    array_list arrays;
    arrays.count = 0;
    job_adapters adapters;
    TRY(swiglu_adopt_adapters(batch, &adapters, &t));
    TRY(swiglu_check_adapter_arrays(t.jobs, NULL, &arrays));
    TRY(swiglu_count_dense_workspace(batch, &t, &bytes));
    TRY(swiglu_check_batch(batch, layer, &arrays, &t));
    TRY(check_batch_workspace(batch, bytes, &arrays));
    TRY(swiglu_check_array(&arrays, floats("importance.input", importance.input, 1, layer->d_in, 0,
                                           WRITTEN | OPTIONAL)));
    TRY(swiglu_check_array(&arrays, floats("importance.hidden", importance.hidden, 1,
                                           layer->matrices[DOWN].depth, 0, WRITTEN | OPTIONAL)));
    TRY(swiglu_check_layer_apart(layer, &arrays));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    for (; t.first < batch->tokens; t.first += t.tokens) {
        swiglu_run_dense_tile(batch, workspace, &t);
        gather_importance(&t, layer->is_projection ? DOWN : UP, importance.input);
        gather_importance(&t, DOWN, importance.hidden);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}

swiglu_status swiglu_layer_run(const swiglu_layer *layer, const swiglu_batch *batch) {
    return run_one_layer(layer, batch, (swiglu_importance){0});
}

swiglu_status swiglu_layer_calibrate(const swiglu_layer *layer, const swiglu_batch *batch,
                                     const swiglu_importance *importance) {
    REQUIRE(layer, "layer");
    REQUIRE(importance, "importance");
    TRY(check_unset(batch && batch->mixed_precision, "batch.mixed_precision", "calibration"));
    for (role which = GATE; which < ROLES; which++)
        if (has_matrix(layer, which) && rounds_inputs(layer->matrices[which].arithmetic))
            return BAD_ARGUMENT(
                "calibration needs a layer without fast, int8_activations or bf16_activations");
    TRY(check_unset(importance->hidden && !has_matrix(layer, DOWN), "importance.hidden",
                    "a gated unit"));
    TRY(check_unset(importance->hidden && layer->is_projection, "importance.hidden",
                    "a projection"));
    return run_one_layer(layer, batch, *importance);
}

swiglu_status swiglu_linear_workspace_bytes(const swiglu_linear *linear, const swiglu_batch *batch,
                                            size_t *bytes) {
    REQUIRE(linear, "linear");
    return swiglu_layer_workspace_bytes(&linear->layer, batch, bytes);
}

swiglu_status swiglu_linear_run(const swiglu_linear *linear, const swiglu_batch *batch) {
    REQUIRE(linear, "linear");
    return swiglu_layer_run(&linear->layer, batch);
}
