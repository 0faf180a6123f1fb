/* A task takes a range of the matrix's columns and goes down its rows. It turns one block at a time
 * over, and multiplies its tokens by that. */
#include "gemm/transposed.h"

#include "gemm/f32_strips.h"
#include "gemm/turning.h"

typedef struct transposed_scratch {
    panel_scratch panel;
    float block[TURNED_BLOCK_BYTES / sizeof(float)];
    union {
        float tile[MOST_TRANSPOSED_TOKENS * SLICE]; /* in f32: the inputs of a block */
        float sums[MOST_TRANSPOSED_TOKENS * SLICE]; /* otherwise: [panels][tokens][PANEL] */
    };
} transposed_scratch;

_Static_assert(sizeof(uint16_t) * SLICE * AMX_DEPTH <= TURNED_BLOCK_BYTES, "a block of bf16 fits");
_Static_assert((size_t)MOST_TRANSPOSED_TOKENS <= SLICE,
               "a panel's scratch can hold a panel's sums");

typedef struct transposed_job {
    const transposed_product *product;
    transposed_scratch *scratch;
    size_t slices, ranges; /* of columns */
    size_t cuts;           /* of tokens */
    operand transpose;
    input rounded; /* all of `from`, unless the arithmetic is f32 */
} transposed_job;

/* One item of a job: some tokens, and the columns from `first` to `end`. */
typedef struct transposed_item {
    size_t token, tokens;
    size_t first, end;
} transposed_item;

/* A gradient is never rounded just because the layer's activations are. */
static arithmetic_options options_going_back(const operand *matrix, bool mixed_precision) {
    const arithmetic *exact = &swiglu_f32_arithmetic;
    return mixed_precision ? swiglu_mixed_options(&matrix->format, exact)
                           : (arithmetic_options){.few = exact, .many = exact};
}

static const arithmetic *going_back(const arithmetic *a) {
    return a->going_back ? a->going_back : a;
}

static size_t rounded_room(const operand *matrix, const arithmetic *a, size_t tokens) {
    a = going_back(a);
    const operand transpose = swiglu_transpose_for(matrix, a);
    return rounds_inputs(a) ? input_room(&transpose, a, tokens) : 0;
}

size_t swiglu_transposed_scratch_bytes(const transposed_product *product, const team *workers) {
    const arithmetic_options options =
        options_going_back(product->matrix, product->mixed_precision);
    return saturating_sum(workers->size * sizeof(transposed_scratch),
                          max_size(rounded_room(product->matrix, options.few, product->tokens),
                                   rounded_room(product->matrix, options.many, product->tokens)));
}

static float whole_scale(const transposed_product *p) {
    return is_set(p->matrix->view.scale) ? p->scale * p->matrix->view.scale : p->scale;
}

static void multiply_turned_block(const transposed_product *p, weight_block b, size_t token,
                                  size_t tokens, transposed_scratch *scratch) {
    const size_t depth = round_up(b.rows, STRIP);
    const size_t stride = p->matrix->depth;
    const bool add = p->add || b.row > 0;
    for (size_t column = 0; column < b.columns; column += PANEL) {
        const size_t width = min_size(PANEL, b.columns - column);
        float *to = p->to + token * stride + b.column + column;
        /* The tiles write whole strips, so a ragged end goes through scratch memory. */
        float *edge = width % STRIP ? scratch->panel.decoded : NULL;
        multiply_f32_strips(
            &(slice_product){.weights = f32_strips(scratch->block + column * depth, width, depth),
                             .input = scratch->tile,
                             .tokens = tokens,
                             .sums = edge ? edge : to,
                             .sums_stride = edge ? PANEL : stride,
                             .add = add && !edge});
        if (edge)
            active_kernels()->scale_rows(&(row_copy){tokens, width, edge, PANEL, to, stride}, 1,
                                         add);
    }
}

static void multiply_item_in_f32(const transposed_job *job, transposed_item item,
                                 transposed_scratch *scratch) {
    const transposed_product *p = job->product;
    const operand *matrix = p->matrix;
    for (weight_block b = {0}; b.row < matrix->rows; b.row += SLICE) {
        b.rows = min_size(SLICE, matrix->rows - b.row);
        const float *from = p->from + item.token * p->from_stride + b.row;
        active_kernels()->scale_rows(
            &(row_copy){item.tokens, b.rows, from, p->from_stride, scratch->tile, SLICE},
            whole_scale(p), false);
        pad_input(scratch->tile, item.tokens, b.rows, sizeof(float));
        for (b.column = item.first; b.column < item.end; b.column += SLICE) {
            b.columns = min_size(SLICE, matrix->depth - b.column);
            (void)swiglu_turn_block(matrix, b, &swiglu_f32_arithmetic, (uint8_t *)scratch->block,
                                    &scratch->panel);
            multiply_turned_block(p, b, item.token, item.tokens, scratch);
        }
    }
}

/* The last rows go through a copy that fills their part with zeros. */
static void round_gradients(void *arg, size_t begin, size_t end) {
    const transposed_job *job = arg;
    const transposed_product *p = job->product;
    const size_t rest = p->matrix->rows % PART, whole = p->matrix->rows - rest;
    put_input(&job->transpose, job->rounded, begin, 0,
              (row_copy){.rows = end - begin,
                         .width = whole,
                         .from = p->from + begin * p->from_stride,
                         .from_stride = p->from_stride});
    for (size_t token = begin; rest && token < end; token++) {
        float last[PART] = {0};
        memcpy(last, p->from + token * p->from_stride + whole, rest * sizeof *last);
        put_input(&job->transpose, job->rounded, token, whole,
                  (row_copy){.rows = 1, .width = PART, .from = last});
    }
}

/* The item is one slice of columns, whose sums stay in the cache all the way down. */
static void multiply_item_rounded(const transposed_job *job, transposed_item item,
                                  transposed_scratch *scratch) {
    const transposed_product *p = job->product;
    const operand *matrix = p->matrix;
    /* The int8 tiles pass over their sums for each slice anyway, and AMX gains by a longer run. */
    const size_t step = is_quantised(&job->transpose.format) ? SLICE : AMX_DEPTH;
    weight_block b = {.column = item.first, .columns = min_size(SLICE, matrix->depth - item.first)};
    for (; b.row < matrix->rows; b.row += step) {
        b.rows = min_size(step, matrix->rows - b.row);
        const operand turned = swiglu_turn_block(matrix, b, job->rounded.arithmetic,
                                                 (uint8_t *)scratch->block, &scratch->panel);
        input in = job->rounded;
        in.data = input_at(&turned, in, 0, b.row);
        for (size_t column = 0; column < b.columns; column += PANEL)
            swiglu_multiply_panel(&(panel_product){.weights = whole_rows(&turned, column, PANEL),
                                                   .in = in,
                                                   .token = item.token,
                                                   .tokens = item.tokens,
                                                   .sums = scratch->sums + column * item.tokens,
                                                   .sums_stride = PANEL,
                                                   .add = b.row > 0},
                                  &scratch->panel);
    }
    for (size_t column = 0; column < b.columns; column += PANEL) {
        const row_copy sums = {.rows = item.tokens,
                               .width = min_size(PANEL, b.columns - column),
                               .from = scratch->sums + column * item.tokens,
                               .from_stride = PANEL,
                               .to = p->to + item.token * matrix->depth + b.column + column,
                               .to_stride = matrix->depth};
        active_kernels()->scale_rows(&sums, whole_scale(p), p->add);
    }
}

static void multiply_transposed_item(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const transposed_job *job = arg;
    const transposed_product *p = job->product;
    const size_t range = now.begin / job->cuts;
    const size_t cut = now.begin % job->cuts;
    const size_t token = p->tokens * cut / job->cuts;
    const transposed_item item = {
        .token = token,
        .tokens = p->tokens * (cut + 1) / job->cuts - token,
        .first = job->slices * range / job->ranges * SLICE,
        .end = min_size(job->slices * (range + 1) / job->ranges * SLICE, p->matrix->depth)};
    (job->rounded.data ? multiply_item_rounded : multiply_item_in_f32)(job, item,
                                                                       &job->scratch[task]);
}

/* The fewest cuts, up to `most`, with which the threads are busy for seven eighths of a product. */
static size_t cuts_for_threads(size_t ranges, size_t threads, size_t most) {
    size_t cuts = 1;
    while (cuts < most && 8 * ranges * cuts < 7 * round_up(ranges * cuts, threads)) cuts++;
    return cuts;
}

void swiglu_multiply_transposed(const transposed_product *product, const team *workers,
                                void *scratch) {
    enum {
        SLICES_PER_COPY = 4, /* these pay for copying the tokens */
        TOKENS_PER_TURN = 32 /* these pay for turning a block over again */
    };
    const operand *matrix = product->matrix;
    const size_t threads = workers->size;
    const arithmetic *a = going_back(swiglu_choose_arithmetic(
        options_going_back(matrix, product->mixed_precision), product->tokens));
    transposed_job job = {.product = product,
                          .scratch = scratch,
                          .slices = pieces(matrix->depth, SLICE),
                          .transpose = swiglu_transpose_for(matrix, a)};
    if (rounds_inputs(a)) {
        job.rounded =
            (input){.data = job.scratch + threads, .tokens = product->tokens, .arithmetic = a};
        swiglu_run_ranges(workers, product->tokens, VALUES_PER_CLAIM / matrix->rows,
                          round_gradients, &job);
        job.ranges = job.slices;
        job.cuts = cuts_for_threads(job.ranges, threads, product->tokens / TOKENS_PER_TURN);
    } else {
        job.ranges = min_size(job.slices, round_up(pieces(job.slices, SLICES_PER_COPY), threads));
        job.cuts = max_size(1, min_size(threads / job.ranges, product->tokens / TOKENS_PER_TURN));
    }
    const work_list work = {.items = job.ranges * job.cuts, .most_tasks = SIZE_MAX};
    swiglu_share_out(workers, work, multiply_transposed_item, &job);
}
