/* One rank's share of a layer. */
#include "infer/layer.h"

/* Each takes a checked view, whose strides are filled in. */
static void skip_bytes(swiglu_matrix *view, size_t lines, size_t values) {
    const format f = format_of(view->type);
    view->data =
        (const uint8_t *)view->data + lines * view->row_stride_bytes + source_bytes(&f, values);
}

static swiglu_matrix from_row(swiglu_matrix view, size_t row) {
    skip_bytes(&view, view.transposed ? 0 : row, view.transposed ? row : 0);
    if (view.bias) view.bias += row * view.bias_stride;
    if (view.scales) view.scales += row * view.scales_stride;
    return view;
}

static swiglu_matrix from_column(swiglu_matrix view, size_t column) {
    skip_bytes(&view, view.transposed ? column : 0, view.transposed ? 0 : column);
    if (view.scales) view.scales += column / view.group_size;
    return view;
}

swiglu_status swiglu_layer_shard(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t rank, size_t ranks, swiglu_shard *shard) {
    swiglu_layer layer;
    array_list arrays;
    TRY(swiglu_describe_layer(config, desc, &arrays, &layer));
    REQUIRE(shard, "shard");
    if (!has_matrix(&layer, DOWN) || layer.is_projection)
        return BAD_ARGUMENT("%s cannot be split: it has no down projection to add up",
                            layer.is_projection ? "a projection" : "a gated unit");
    for (role which = GATE; which < ROLES; which++)
        if (layer.matrices[which].packed)
            return BAD_ARGUMENT("%s.packed cannot be split: shard the views, then pack each share",
                                (const char *[]){"gate", "up", "down"}[which]);
    if (rank >= ranks) return BAD_ARGUMENT("rank is %zu, but ranks is %zu", rank, ranks);
    const operand *down = &layer.matrices[DOWN];
    /* One scale for a whole row serves any part of that row. */
    const bool scaled_by_rows = down->view.group_size == config->d_hidden;
    size_t block =
        scaled_by_rows ? PART : max_size(down->format.block_length, down->view.group_size);
    /* Floats may be cut anywhere, but the kernels are fastest on whole PARTs. */
    if (block == 1 && config->d_hidden % PART == 0 && config->d_hidden / PART >= ranks)
        block = PART;
    const size_t blocks = config->d_hidden / block;
    if (ranks > blocks)
        return BAD_ARGUMENT("ranks is %zu, but d_hidden %zu has only %zu blocks of %zu", ranks,
                            config->d_hidden, blocks, block);

    const size_t first = (rank * (blocks / ranks) + min_size(rank, blocks % ranks)) * block;
    swiglu_shard part = {.config = *config, .desc = *desc, .first_hidden = first};
    part.config.d_hidden = (blocks / ranks + (rank < blocks % ranks)) * block;
    if (has_matrix(&layer, GATE)) part.desc.gate = from_row(layer.matrices[GATE].view, first);
    part.desc.up = from_row(layer.matrices[UP].view, first);
    part.desc.down = from_column(down->view, first);
    if (scaled_by_rows) part.desc.down.group_size = part.config.d_hidden;
    if (rank > 0) {
        part.desc.down.bias = NULL;
        part.desc.down.bias_stride = 0;
    }
    part.desc.memory = NULL;
    part.desc.memory_bytes = 0;
    *shard = part;
    return SWIGLU_OK;
}
