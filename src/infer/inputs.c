/* The inputs of a tile's products: where they lie, and making them from x. */
#include "infer/tile.h"
#include "ops/norm.h"

static bool reads_x(const swiglu_layer *layer, role which) {
    return has_matrix(layer, which) && (which != DOWN || !has_matrix(layer, UP));
}

/* An input that a matrix before this one takes from x, and that serves this one too. */
static const input *earlier_input(const layer_job *jobs, const layer_job *last, role reader) {
    const operand *matrix = &last->layer->matrices[reader];
    for (const layer_job *work = jobs; work <= last; work++)
        for (role which = GATE; which < (work == last ? reader : ROLES); which++)
            if (work->takes_x[which] && work->inputs[which].arithmetic == matrix->arithmetic &&
                share_input(matrix->arithmetic, &work->layer->matrices[which], matrix))
                return &work->inputs[which];
    return NULL;
}

void swiglu_take_inputs(arena *space, layer_job *jobs, size_t count, size_t tokens) {
    for (layer_job *work = jobs; work < jobs + count; work++)
        for (role which = GATE; which < ROLES; which++) {
            if (!multiplies_by(work, which)) continue;
            const operand *matrix = &work->layer->matrices[which];
            const bool from_x = reads_x(work->layer, which);
            const input *shared = from_x ? earlier_input(jobs, work, which) : NULL;
            const size_t bytes = input_room(matrix, matrix->arithmetic, tokens);
            work->inputs[which] = (input){.data = shared ? shared->data : take(space, bytes),
                                          .tokens = tokens,
                                          .arithmetic = matrix->arithmetic};
            work->takes_x[which] = from_x && !shared;
        }
}

/* Prepares one token's slices from `begin` to `end`, for an expert or else for all jobs. */
static void prepare_token(const token_tile *t, const layer_job *jobs, size_t token, size_t begin,
                          size_t end) {
    const layer_job *after = jobs + (t->mixes ? 1 : t->job_count);
    const swiglu_norm *norm = &jobs->layer->norm;
    const float *x = t->x + (t->first + (t->mixes ? jobs->places[token] : token)) * t->x_stride;
    const float inverse = norm->weight ? inverse_rms(t->d_in, x, norm->epsilon) : 1;
    for (size_t column = begin * SLICE; column < end * SLICE; column += SLICE) {
        _Alignas(CACHE_LINE) float normalized[SLICE];
        row_copy part = {.rows = 1, .width = min_size(SLICE, t->d_in - column), .from = x + column};
        if (norm->weight) {
            normalize(part.width, part.from, inverse, norm->weight + column, normalized);
            part.from = normalized;
        }
        for (const layer_job *work = jobs; work < after; work++)
            for (role which = GATE; which < ROLES; which++)
                if (work->takes_x[which])
                    put_input(&work->layer->matrices[which], work->inputs[which], token, column,
                              part);
        for (role which = GATE; t->adapters && which < ROLES; which++)
            if (reads_x(jobs->layer, which)) put_adapter_input(t, which, token, column, part);
    }
}

/* The range counts slices, through each token of each expert. */
static void prepare_slices(void *arg, size_t begin, size_t end) {
    const token_tile *t = arg;
    const size_t slices = pieces(t->d_in, SLICE);
    const layer_job *work = t->jobs;
    for (size_t token = begin / slices, skipped = 0; begin < end; begin = ++token * slices) {
        while (token >= skipped + work->tokens) skipped += work++->tokens;
        prepare_token(t, work, token - skipped, begin - token * slices,
                      min_size(slices, end - token * slices));
    }
}

void swiglu_prepare_inputs(const token_tile *t) {
    size_t tokens = t->mixes ? 0 : t->tokens;
    for (size_t i = 0; t->mixes && i < t->job_count; i++) tokens += t->jobs[i].tokens;
    const size_t slices = pieces(t->d_in, SLICE);
    size_t grain = tokens * slices;
    /* Work that pays for a round is spread over all threads, as the next round wakes them anyway.
     */
    if (tokens * t->d_in > VALUES_PER_CLAIM)
        grain = min_size(grain / t->workers.size, max_size(VALUES_PER_CLAIM / t->d_in, 1) * slices);
    swiglu_run_ranges(&t->workers, tokens * slices, grain, prepare_slices, (void *)t);
}
