/* The inputs of a tile's products: where they lie, and making them from x. */
#include "infer/tile.h"
#include "ops/norm.h"

static bool reads_x(const swiglu_layer *layer, role which) {
    return has_matrix(layer, which) && (which != DOWN || !has_matrix(layer, UP));
}

/* What settles the arithmetic of a tile's inputs. */
typedef struct input_terms {
    size_t tokens;
    bool mixed_precision;
    bool only_counts;
} input_terms;

/* A count keeps both options open, and a run narrows them to one. */
static arithmetic_options options_under(input_terms terms, const operand *matrix) {
    arithmetic_options options = options_for(matrix, terms.mixed_precision);
    if (terms.mixed_precision && !terms.only_counts)
        options.few = options.many = swiglu_choose_arithmetic(options, terms.tokens);
    return options;
}

static bool round_alike(input_terms terms, const operand *first, const operand *second) {
    const arithmetic_options a = options_under(terms, first), b = options_under(terms, second);
    if (a.few != b.few || a.many != b.many || !share_input(a.few, first, second)) return false;
    return a.many == a.few || share_input(a.many, first, second);
}

/* An input that a matrix before this one takes from x, and that serves this one too. */
static const input *earlier_input(input_terms terms, const layer_job *jobs, const layer_job *last,
                                  role reader) {
    for (const layer_job *work = jobs; work <= last; work++)
        for (role which = GATE; which < (work == last ? reader : ROLES); which++)
            if (work->takes_x[which] &&
                round_alike(terms, &work->layer->matrices[which], &last->layer->matrices[reader]))
                return &work->inputs[which];
    return NULL;
}

static input take_input(arena *space, input_terms terms, const operand *matrix) {
    const arithmetic_options options = options_under(terms, matrix);
    size_t bytes = input_room(matrix, options.few, terms.tokens);
    if (options.many != options.few)
        bytes = max_size(bytes, input_room(matrix, options.many, terms.tokens));
    return (input){.data = take(space, bytes), .tokens = terms.tokens, .arithmetic = options.few};
}

void swiglu_take_inputs(arena *space, layer_job *jobs, size_t count, size_t tokens,
                        bool mixed_precision) {
    const input_terms terms = {
        .tokens = tokens, .mixed_precision = mixed_precision, .only_counts = !space->base};
    for (layer_job *work = jobs; work < jobs + count; work++)
        for (role which = GATE; which < ROLES; which++) {
            if (!multiplies_by(work, which)) continue;
            const bool from_x = reads_x(work->layer, which);
            const input *shared = from_x ? earlier_input(terms, jobs, work, which) : NULL;
            work->inputs[which] =
                shared ? *shared : take_input(space, terms, &work->layer->matrices[which]);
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
        for (role which = GATE; jobs->adapters && which < ROLES; which++)
            if (reads_x(jobs->layer, which)) put_adapter_input(jobs, which, token, column, part);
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
