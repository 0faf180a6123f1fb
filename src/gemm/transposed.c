/* A task takes a range of the matrix's columns and goes down its rows. It widens one square block
 * at a time and turns it over, so that the block's columns lie in strips, as the f32 tiles want. */
#include "gemm/transposed.h"

#include "gemm/f32_strips.h"
#include "gemm/layout.h"

typedef struct transposed_scratch {
    panel_scratch panel;
    float block[SLICE * SLICE];
    float tile[MOST_TRANSPOSED_TOKENS * SLICE];
} transposed_scratch;

_Static_assert((size_t)MOST_TRANSPOSED_TOKENS <= SLICE,
               "a panel's scratch can hold a panel's sums");

typedef struct transposed_job {
    const transposed_product *product;
    transposed_scratch *scratch;
    size_t slices, ranges; /* of columns */
    size_t cuts;           /* of tokens */
} transposed_job;

/* Where a block lies in the matrix. */
typedef struct weight_block {
    size_t row, rows;
    size_t column, columns;
} weight_block;

size_t swiglu_transposed_scratch_bytes(const team *workers) {
    return workers->size * sizeof(transposed_scratch);
}

static packed_slice read_block_panel(const operand *matrix, size_t row, weight_block b,
                                     panel_scratch *scratch) {
    const panel_product whole = {.weights = whole_rows(matrix, row, PANEL)};
    panel_walk walk = {.product = &whole,
                       .plan.kernel = WIDENED_TILES,
                       .scratch = scratch,
                       .ahead = NO_PREFETCHES};
    packed_slice slice = {.format = &matrix->format,
                          .decode = decoder_for(&matrix->format),
                          .strips = pieces(whole.weights.rows, STRIP),
                          .depth = round_up(b.columns, 2)};
    layout_of(matrix)->read_slice(&walk, b.column, &slice);
    return slice;
}

/* Fills the scratch's block as [strips of columns][the rows, in whole strips][STRIP]. */
static void turn_block_over(const operand *matrix, weight_block b, transposed_scratch *scratch) {
    const size_t depth = round_up(b.rows, STRIP);
    float *wide = scratch->panel.decoded;
    for (size_t row = 0; row < b.rows; row += PANEL) {
        const packed_slice slice = read_block_panel(matrix, b.row + row, b, &scratch->panel);
        for (size_t strip = 0; strip < slice.strips; strip++) {
            kernels_for(&matrix->format)->widen(&slice, strip, wide, &NO_PREFETCHES);
            memset(wide + b.columns * STRIP, 0, -b.columns % STRIP * STRIP * sizeof(float));
            float *to = scratch->block + (row + strip * STRIP) * STRIP;
            for (size_t column = 0; column < b.columns; column += STRIP)
                active_kernels()->transpose(&(row_copy){STRIP, STRIP, wide + column * STRIP, STRIP,
                                                        to + column * depth, STRIP});
        }
    }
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

static void multiply_transposed_item(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const transposed_job *job = arg;
    transposed_scratch *scratch = &job->scratch[task];
    const transposed_product *p = job->product;
    const operand *matrix = p->matrix;
    const size_t range = now.begin / job->cuts;
    const size_t cut = now.begin % job->cuts;
    const size_t token = p->tokens * cut / job->cuts;
    const size_t tokens = p->tokens * (cut + 1) / job->cuts - token;
    const size_t first = job->slices * range / job->ranges * SLICE;
    const size_t end = job->slices * (range + 1) / job->ranges * SLICE;
    const float scale = is_set(matrix->view.scale) ? p->scale * matrix->view.scale : p->scale;
    for (weight_block b = {0}; b.row < matrix->rows; b.row += SLICE) {
        b.rows = min_size(SLICE, matrix->rows - b.row);
        const float *from = p->from + token * p->from_stride + b.row;
        active_kernels()->scale_rows(
            &(row_copy){tokens, b.rows, from, p->from_stride, scratch->tile, SLICE}, scale, false);
        pad_input(scratch->tile, tokens, b.rows, sizeof(float));
        for (b.column = first; b.column < end; b.column += SLICE) {
            b.columns = min_size(SLICE, matrix->depth - b.column);
            turn_block_over(matrix, b, scratch);
            multiply_turned_block(p, b, token, tokens, scratch);
        }
    }
}

void swiglu_multiply_transposed(const transposed_product *product, const team *workers,
                                void *scratch) {
    enum {
        SLICES_PER_COPY = 4, /* these pay for copying the tokens */
        TOKENS_PER_TURN = 32 /* these pay for turning a block over again */
    };
    const size_t threads = workers->size;
    transposed_job job = {
        .product = product, .scratch = scratch, .slices = pieces(product->matrix->depth, SLICE)};
    job.ranges = min_size(job.slices, round_up(pieces(job.slices, SLICES_PER_COPY), threads));
    job.cuts = max_size(1, min_size(threads / job.ranges, product->tokens / TOKENS_PER_TURN));
    const work_list work = {.items = job.ranges * job.cuts, .most_tasks = SIZE_MAX};
    swiglu_share_out(workers, work, multiply_transposed_item, &job);
}
