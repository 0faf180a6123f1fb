/* Each task takes a tile of a's rows and a range of b's, copies what it needs into its own scratch,
 * and writes straight into c. Tasks share nothing, so a product is one fork and one join. */
#include "gemm/gemm.h"

#include "gemm/panel.h"

enum {
    /* A tile of a is half of a 1 MB L2 cache, and pays for packing each panel of b. */
    TILE_ROWS = 256,
    TILE_DEPTH = 2 * SLICE,
    /* Panels that pay for copying a tile of a. */
    PANELS_PER_COPY = 16
};

typedef struct gemm_scratch {
    panel_scratch panel;
    float tile[TILE_ROWS * TILE_DEPTH];
    float edge[TILE_ROWS * PANEL]; /* stands in for c where the kernels cannot write to that */
} gemm_scratch;

typedef struct gemm_job {
    const matrix_product *product;
    operand b;
    gemm_scratch *scratch;
    size_t tile_rows, tiles, panels, ranges;
} gemm_job;

size_t swiglu_gemm_scratch_bytes(const team *workers) {
    return workers->size * sizeof(gemm_scratch);
}

static void copy_tile(const gemm_job *job, size_t row, size_t column, size_t depth, input tile) {
    const factor *a = &job->product->a;
    for (size_t offset = 0; offset < depth; offset += SLICE) {
        const size_t width = min_size(SLICE, depth - offset);
        float *to = input_at(&job->b, tile, 0, offset);
        if (a->transposed) {
            const float *from = a->data + (column + offset) * a->stride + row;
            active_kernels()->transpose(
                &(row_copy){width, tile.tokens, from, a->stride, to, SLICE});
        } else {
            const float *from = a->data + row * a->stride + column + offset;
            active_kernels()->scale_rows(
                &(row_copy){tile.tokens, width, from, a->stride, to, SLICE}, 1, false);
        }
        pad_input(to, tile.tokens, width, sizeof *to);
    }
}

/* A transposed factor is turned over in `spare` first, a panel's worth at a time. */
static void round_tile(const gemm_job *job, size_t row, size_t column, size_t depth, input tile,
                       float *spare) {
    const factor *a = &job->product->a;
    operand reader = job->b;
    reader.depth = depth;
    if (!a->transposed) {
        put_input(&reader, tile, 0, 0,
                  (row_copy){.rows = tile.tokens,
                             .width = depth,
                             .from = a->data + row * a->stride + column,
                             .from_stride = a->stride});
        return;
    }
    for (size_t offset = 0; offset < depth; offset += SLICE)
        for (size_t token = 0; token < tile.tokens; token += PANEL) {
            const row_copy turned = {.rows = min_size(PANEL, tile.tokens - token),
                                     .width = min_size(SLICE, depth - offset),
                                     .from = spare,
                                     .from_stride = SLICE};
            active_kernels()->transpose(
                &(row_copy){.rows = turned.width,
                            .width = turned.rows,
                            .from = a->data + (column + offset) * a->stride + row + token,
                            .from_stride = a->stride,
                            .to = spare,
                            .to_stride = SLICE});
            put_input(&reader, tile, token, offset, turned);
        }
}

static void multiply_at_edge(panel_product p, gemm_scratch *scratch) {
    const kernels *k = active_kernels();
    const row_copy out = {p.tokens, p.weights.rows, scratch->edge, PANEL, p.sums, p.sums_stride};
    const bool add = p.add;
    p.sums = scratch->edge;
    p.sums_stride = PANEL;
    p.add = false;
    swiglu_multiply_panel(&p, &scratch->panel);
    k->scale_rows(&out, 1, add);
}

static panel panel_at(const gemm_job *job, size_t index, size_t column) {
    if (column >= job->b.depth) return (panel){0};
    panel p = whole_rows(&job->b, index * PANEL, PANEL);
    p.column = column;
    p.depth = min_size(TILE_DEPTH, job->b.depth - column);
    return p;
}

static void multiply_item(void *arg, size_t task, item_range now, item_range next) {
    (void)next;
    const gemm_job *job = arg;
    gemm_scratch *scratch = &job->scratch[task];
    const matrix_product *whole = job->product;
    const size_t row = now.begin % job->tiles * job->tile_rows;
    const size_t range = now.begin / job->tiles;
    const size_t first = range * job->panels / job->ranges;
    const size_t end = (range + 1) * job->panels / job->ranges;
    input tile = f32_input(scratch->tile, min_size(job->tile_rows, whole->m - row));
    if (whole->rounding) tile.arithmetic = whole->rounding;
    for (size_t column = 0; column < whole->k; column += TILE_DEPTH) {
        const size_t depth = min_size(TILE_DEPTH, whole->k - column);
        if (whole->rounding)
            round_tile(job, row, column, depth, tile, scratch->panel.decoded);
        else
            copy_tile(job, row, column, depth, tile);
        for (size_t index = first; index < end; index++) {
            const panel_product p = {.weights = panel_at(job, index, column),
                                     .next = index + 1 < end
                                                 ? panel_at(job, index + 1, column)
                                                 : panel_at(job, first, column + TILE_DEPTH),
                                     .in = tile,
                                     .tokens = tile.tokens,
                                     .sums = whole->c + row * whole->c_stride + index * PANEL,
                                     .sums_stride = whole->c_stride,
                                     .add = whole->add || column > 0};
            if (p.weights.rows == PANEL && !tile.arithmetic->needs_dense_sums)
                swiglu_multiply_panel(&p, &scratch->panel);
            else
                multiply_at_edge(p, scratch);
        }
    }
}

/* Ranges long enough to pay for their copy, in a number that the threads share evenly. */
static size_t count_ranges(size_t tiles, size_t panels, size_t threads) {
    if (threads == 1) return 1;
    size_t ranges = min_size(max_size(panels / PANELS_PER_COPY, 1), pieces(16 * threads, tiles));
    while (ranges < panels && tiles * ranges < 8 * threads && tiles * ranges % threads != 0)
        ranges++;
    return ranges;
}

/* A product with one tile and few panels, such as an adapter's, is cut into lower tiles. None is so
 * low that it takes the kernels for a few tokens, so the bits stay the same. */
static size_t rows_in_gemm_tile(size_t m, size_t panels, size_t threads) {
    enum { FEWEST_ROWS = 32 };
    if (m > TILE_ROWS) return even_piece(m, TILE_ROWS);
    return pieces(m, max_size(1, min_size(threads / panels, m / FEWEST_ROWS)));
}

void swiglu_builtin_gemm(const matrix_product *product, const team *workers, void *scratch) {
    enum { MULTIPLY_ADDS_PER_TASK = 1 << 18 };
    const swiglu_matrix b = {.data = product->b.data,
                             .row_stride_bytes = product->b.stride * sizeof(float),
                             .transposed = product->b.transposed};
    gemm_job job = {.product = product,
                    .b = operand_of(&b, product->n, product->k),
                    .scratch = scratch,
                    .panels = pieces(product->n, PANEL)};
    job.tile_rows = rows_in_gemm_tile(product->m, job.panels, workers->size);
    job.tiles = pieces(product->m, job.tile_rows);
    job.ranges = count_ranges(job.tiles, job.panels, workers->size);
    const size_t multiply_adds = saturating_product(product->m * product->n, product->k);
    const work_list work = {.items = job.tiles * job.ranges,
                            .most_tasks = multiply_adds / MULTIPLY_ADDS_PER_TASK};
    swiglu_share_out(workers, work, multiply_item, &job);
}
