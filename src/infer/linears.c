/* Running several linear layers on one input. */
#include "infer/batch.h"

enum { MOST_LINEARS = 16 };

_Static_assert(MOST_LINEARS + 1 + ARRAYS_OF_A_MATRIX <=
                   sizeof((array_list){0}.items) / sizeof(array),
               "the list holds every output, the workspace and one matrix");

/* Packed layers have their own copies of a norm, so the values count and not the address. */
static bool have_equal_norms(const swiglu_layer *a, const swiglu_layer *b) {
    if (!a->norm.weight || !b->norm.weight) return a->norm.weight == b->norm.weight;
    return bits_of(a->norm.epsilon) == bits_of(b->norm.epsilon) &&
           (a->norm.weight == b->norm.weight ||
            memcmp(a->norm.weight, b->norm.weight, a->d_in * sizeof(float)) == 0);
}

/* Gives the tile a job for each layer. */
static swiglu_status check_linear_layers(const swiglu_linears *linears, token_tile *t) {
    REQUIRE(linears, "linears");
    REQUIRE(linears->layers, "linears.layers");
    TRY(check_dimension("linears.count", linears->count));
    if (linears->count > MOST_LINEARS)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "linears.count is %zu, but the limit is %d",
                    linears->count, MOST_LINEARS);
    for (size_t i = 0; i < linears->count; i++) {
        if (!linears->layers[i]) return BAD_ARGUMENT("linears.layers[%zu] is null", i);
        const swiglu_layer *layer = &linears->layers[i]->layer;
        const swiglu_layer *first = &linears->layers[0]->layer;
        if (layer->d_in != first->d_in)
            return BAD_ARGUMENT("linears.layers[%zu] has d_in %zu, but the first has %zu", i,
                                layer->d_in, first->d_in);
        if (!have_equal_norms(layer, first))
            return BAD_ARGUMENT("linears.layers[%zu] and the first differ in their norm", i);
        t->jobs[i] = (layer_job){.layer = layer};
    }
    t->job_count = linears->count;
    return SWIGLU_OK;
}

static swiglu_status check_linear_outputs(const swiglu_linears *linears, const swiglu_batch *batch,
                                          array_list *arrays, token_tile *t) {
    static const char *const names[MOST_LINEARS] = {
        "linears.y[0]",  "linears.y[1]",  "linears.y[2]",  "linears.y[3]",
        "linears.y[4]",  "linears.y[5]",  "linears.y[6]",  "linears.y[7]",
        "linears.y[8]",  "linears.y[9]",  "linears.y[10]", "linears.y[11]",
        "linears.y[12]", "linears.y[13]", "linears.y[14]", "linears.y[15]"};
    TRY(check_unset(batch->y, "batch.y", "swiglu_linears_run, which writes linears.y"));
    TRY(check_unset(batch->y_stride, "batch.y_stride",
                    "swiglu_linears_run, which reads linears.y_strides"));
    if (batch->tokens) REQUIRE(linears->y, "linears.y");
    for (size_t i = 0; i < t->job_count; i++) {
        const size_t width = t->jobs[i].layer->d_out;
        const size_t stride = or_default(linears->y_strides ? linears->y_strides[i] : 0, width);
        if (stride < width)
            return BAD_ARGUMENT("linears.y_strides[%zu] is %zu, but a row takes %zu", i, stride,
                                width);
        t->outputs[i] = (output_rows){linears->y ? linears->y[i] : NULL, width, stride};
        TRY(swiglu_check_array(
            arrays, floats(names[i], t->outputs[i].y, batch->tokens, width, stride, WRITTEN)));
    }
    return SWIGLU_OK;
}

swiglu_status swiglu_linears_workspace_bytes(const swiglu_linears *linears,
                                             const swiglu_batch *batch, size_t *bytes) {
    layer_job jobs[MOST_LINEARS];
    token_tile t = {.jobs = jobs};
    TRY(check_linear_layers(linears, &t));
    return swiglu_count_dense_workspace(batch, &t, bytes);
}

swiglu_status swiglu_linears_run(const swiglu_linears *linears, const swiglu_batch *batch) {
    layer_job jobs[MOST_LINEARS];
    output_rows outputs[MOST_LINEARS];
    token_tile t = {.jobs = jobs, .outputs = outputs};
    size_t bytes;
    array_list arrays;
    arrays.count = 0;
    TRY(check_linear_layers(linears, &t));
    TRY(swiglu_count_dense_workspace(batch, &t, &bytes));
    TRY(check_linear_outputs(linears, batch, &arrays, &t));
    TRY(check_batch_workspace(batch, bytes, &arrays));
    for (size_t i = 0; i < t.job_count; i++) TRY(swiglu_check_layer_apart(jobs[i].layer, &arrays));
    TRY(swiglu_check_batch_input(batch, linears->layers[0]->layer.d_in, READ, &arrays, &t));

    arena workspace;
    TRY(swiglu_open_arena(&workspace, batch->workspace, bytes, "the workspace"));
    for (; t.first < batch->tokens; t.first += t.tokens)
        swiglu_run_dense_tile(batch, workspace, &t);
    swiglu_close_arena(&workspace);
    return SWIGLU_OK;
}
