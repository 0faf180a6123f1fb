/* Running one layer on a batch, a tile of tokens at a time. */
#include "infer/tile.h"

/* Enough that reading the weights again costs little, and few enough for the inputs to stay in the
 * last-level cache. */
enum { LAYER_TILE_TOKENS = 256 };

swiglu_status swiglu_check_run(const swiglu_layer *layer, const swiglu_batch *batch,
                               size_t workspace_bytes, array_list *arrays, tile *t) {
    TRY(swiglu_check_no_training_fields(batch, "an inference layer"));
    t->x_stride = or_default(batch->x_stride, layer->d_in);
    t->y_stride = or_default(batch->y_stride, layer->d_out);
    TRY(check_finite("batch.scale", batch->scale));
    t->scale = is_set(batch->scale) ? batch->scale : 1;
    t->accumulate = batch->accumulate;
    arrays->count = 0;
    TRY(swiglu_check_array(
        arrays, floats("x", batch->x, batch->tokens, layer->d_in, t->x_stride, IN_PLACE)));
    TRY(swiglu_check_array(arrays, floats("y", batch->y, batch->tokens, layer->d_out, t->y_stride,
                                          WRITTEN | IN_PLACE)));
    return swiglu_check_buffer(arrays, "workspace", batch->workspace, batch->workspace_bytes,
                               workspace_bytes, WRITTEN);
}

static void lay_out(arena *space, size_t tokens, tile *t) {
    t->memory = swiglu_take_task_memory(space, tokens, &t->workers);
    t->jobs->tokens = tokens;
    swiglu_take_inputs(space, t->jobs);
}

swiglu_status swiglu_layer_workspace_bytes(const swiglu_layer *layer, const swiglu_batch *batch,
                                           size_t *bytes) {
    REQUIRE(layer, "layer");
    REQUIRE(bytes, "bytes");
    tile t = {.jobs = &(job){.layer = layer}};
    TRY(batch_team(batch, &t.workers));
    arena counted = {0};
    if (batch->tokens) lay_out(&counted, min_size(batch->tokens, LAYER_TILE_TOKENS), &t);
    TRY(swiglu_check_size("the workspace", arena_bytes(&counted)));
    *bytes = arena_bytes(&counted);
    return SWIGLU_OK;
}

typedef struct squares {
    const operand *reader;
    input in;
    float *sums;
} squares;

static void add_squares(void *arg, size_t begin, size_t end) {
    const squares *s = arg;
    for (size_t token = 0; token < s->in.tokens; token++) {
        const float *values = input_at(s->reader, s->in, token, begin);
        active_kernels()->scale_product(end - begin, (const float *[]){values, values, NULL}, 1, 0,
                                        s->sums + begin, true);
    }
}

static void gather_importance(const tile *t, role reader, float *sums) {
    squares s = {&t->jobs->layer->matrices[reader], t->jobs->inputs[reader], sums};
    if (sums) swiglu_run_ranges(&t->workers, s.reader->depth, SLICE, add_squares, &s);
}

static swiglu_status run(const swiglu_layer *layer, const swiglu_batch *batch,
                         swiglu_importance importance) {
    size_t bytes;
    array_list arrays;
    tile t = {.jobs = &(job){.layer = layer}, .job_count = 1};
    TRY(swiglu_layer_workspace_bytes(layer, batch, &bytes));
    TRY(batch_team(batch, &t.workers));
    TRY(swiglu_check_run(layer, batch, bytes, &arrays, &t));
    TRY(swiglu_check_array(&arrays, floats("importance.input", importance.input, 1, layer->d_in, 0,
                                           WRITTEN | OPTIONAL)));
    TRY(swiglu_check_array(&arrays, floats("importance.hidden", importance.hidden, 1,
                                           layer->matrices[DOWN].depth, 0, WRITTEN | OPTIONAL)));
    TRY(swiglu_check_layer_apart(layer, &arrays));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    const size_t tile_tokens = even_piece(batch->tokens, LAYER_TILE_TOKENS);
    for (size_t first = 0; first < batch->tokens; first += tile_tokens) {
        arena space = workspace;
        move_to_tokens(&t, batch, first, tile_tokens);
        lay_out(&space, t.tokens, &t);
        swiglu_run_tile(&t);
        gather_importance(&t, UP, importance.input);
        gather_importance(&t, DOWN, importance.hidden);
    }
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}

swiglu_status swiglu_layer_run(const swiglu_layer *layer, const swiglu_batch *batch) {
    return run(layer, batch, (swiglu_importance){0});
}

swiglu_status swiglu_layer_calibrate(const swiglu_layer *layer, const swiglu_batch *batch,
                                     const swiglu_importance *importance) {
    REQUIRE(layer, "layer");
    REQUIRE(importance, "importance");
    for (role which = GATE; which < ROLES; which++)
        if (layer->matrices[which].input != F32_INPUT)
            return BAD_ARGUMENT(
                "calibration needs a layer without int8_activations or bf16_activations");
    TRY(check_unset(importance->hidden && !has_matrix(layer, DOWN), "importance.hidden",
                    "a gated unit"));
    return run(layer, batch, *importance);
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
