/* Running one tile of tokens: through one layer, through several linear layers side by side, or
 * through experts whose results are added up. */
#ifndef SWIGLU_INFER_TILE_H
#define SWIGLU_INFER_TILE_H

#include "gemm/low_rank.h"
#include "infer/layer.h"

/* A matrix without an adapter has one of rank 0. */
typedef struct job_adapters {
    low_rank of[ROLES];
    bool own_input[ROLES]; /* the matrix's may be rounded, and no other adapter's serves */
} job_adapters;

/* One layer and the tile's tokens that go through it. */
typedef struct layer_job {
    const swiglu_layer *layer;
    size_t tokens;
    const uint32_t *places; /* of an expert's tokens in the tile */
    const float *weights;   /* likewise */
    size_t expert;          /* its index */
    job_adapters *adapters; /* optional */
    input inputs[ROLES];
    bool takes_x[ROLES]; /* this input is made from x, and is not an earlier matrix's */
    bool skips_down;     /* it only recomputes gate and up, for backward */

    /* In the round under way, each of its panels is `token_ranges` pieces. */
    size_t first_piece, token_ranges;
} layer_job;

static inline bool multiplies_by(const layer_job *work, role which) {
    return has_matrix(work->layer, which) && !(which == DOWN && work->skips_down);
}

/* What each task has to itself. */
typedef struct task_memory {
    uint8_t *start;
    size_t stride;
    size_t tokens; /* for which each array of sums has a panel's room */
} task_memory;

/* A result for the whole batch. */
typedef struct output_rows {
    float *y;
    size_t width, stride;
} output_rows;

typedef struct token_tile {
    layer_job *jobs;
    size_t job_count;
    bool mixes;           /* the jobs are experts */
    output_rows *outputs; /* one for each job, or one for the sum of experts */
    size_t first, tokens; /* of the batch's */
    const float *x;       /* the whole batch's */
    size_t d_in, x_stride;
    float scale;
    bool accumulate, mixed_precision;
    team workers;
    task_memory memory;
    bool is_one_layer;  /* the call takes no list of layers, and so may save projections */
    float *projections; /* optional: where the tile's gate and up values are kept */
} token_tile;

/* Null if the matrix has none. */
static inline const low_rank *adapter_of(const layer_job *work, role which) {
    return work->adapters && work->adapters->of[which].a.rows ? &work->adapters->of[which] : NULL;
}

/* Stores rows as put_input does, for the matrix's adapter, if that has an input of its own. */
static inline void put_adapter_input(const layer_job *work, role which, size_t token, size_t column,
                                     row_copy rows) {
    if (!work->adapters || !work->adapters->own_input[which]) return;
    const low_rank *adapter = &work->adapters->of[which];
    put_input(&adapter->a, adapter->in, token, column, rows);
}

/* With few tokens, memory limits a product, and reads fastest in long stretches. An item then has
 * up to so many panels, as far as their sums fit the room of so many tokens. */
enum { MOST_ITEM_PANELS = 16, TALL_ITEM_TOKENS = 256 };

/* Each task has a panel_scratch, and then two arrays of [tokens][PANEL] sums. An ARENA_GAP follows
 * each of the three. */
static inline task_memory take_task_memory(arena *space, size_t tokens, const team *workers) {
    tokens = max_size(tokens, min_size(tokens * MOST_ITEM_PANELS, TALL_ITEM_TOKENS));
    const size_t sums = tokens * PANEL * sizeof(float);
    const size_t stride = sizeof(panel_scratch) + 2 * sums + 3 * (size_t)ARENA_GAP;
    arena tasks = {.base = take(space, workers->size * stride)};
    for (size_t task = 0; ARENA_GAP > 0 && task < workers->size; task++) {
        take(&tasks, sizeof(panel_scratch));
        take(&tasks, sums);
        take(&tasks, sums);
    }
    return (task_memory){tasks.base, stride, tokens};
}

static inline panel_scratch *panel_scratch_of_task(const token_tile *t, size_t task) {
    return (void *)(t->memory.start + task * t->memory.stride);
}

/* Gives jobs that read the same tokens room for the inputs of their matrices. Matrices that round x
 * alike share one. In an open arena, this chooses each input's arithmetic; a count serves any
 * choice, for those tokens or fewer. */
void swiglu_take_inputs(arena *space, layer_job *jobs, size_t count, size_t tokens,
                        bool mixed_precision);

/* Makes the inputs that come from x. */
void swiglu_prepare_inputs(const token_tile *t);

/* Multiplies the inputs of the adapters from `first` to `last` by their A, if there are any. */
void swiglu_shrink_inputs(const token_tile *t, role first, role last);

/* Each is one round, after the adapters'. Gate and up give down's input, or a gated unit's y; down
 * gives y. */
void swiglu_compute_hidden(const token_tile *t);
void swiglu_compute_outputs(const token_tile *t);

/* As swiglu_compute_hidden, but it only fills t->projections. */
void swiglu_compute_projections(const token_tile *t);

/* Reads all of the tile's x before it writes any of its y. */
static inline void run_token_tile(const token_tile *t) {
    swiglu_prepare_inputs(t);
    if (t->job_count > 0 && has_matrix(t->jobs->layer, UP)) swiglu_compute_hidden(t);
    if (t->mixes || has_matrix(t->jobs->layer, DOWN)) swiglu_compute_outputs(t);
}

#endif
