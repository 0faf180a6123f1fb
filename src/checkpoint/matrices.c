#include "matrices.h"

#include "refusal.h"
#include "text.h"

#include <math.h>
#include <string.h>

static void *own(ffn *layer, size_t count, size_t item_bytes) {
    return layer->copies[layer->copy_count++] = allocate_or_refuse(count, item_bytes);
}

/* One expert's share of a tensor, aligned. Old safetensors files do not pad their header. */
static const uint8_t *slice(const tensor *item, size_t experts, size_t expert, ffn *layer) {
    size_t bytes = 0;
    if (!tensor_bytes(item, &bytes)) return NULL;
    if (experts) bytes /= experts;
    const uint8_t *data = item->data + (experts ? expert * bytes : 0);
    const swiglu_type_info type = swiglu_describe_type(item->type);
    if (type.block_length > 1 || (uintptr_t)data % type.block_bytes == 0) return data;
    void *copy = own(layer, bytes, 1);
    return copy ? memcpy(copy, data, bytes) : NULL;
}

/* The library takes [in, out] only when it packs, and cannot view interleaved columns at all. */
static const uint8_t *transpose(const tensor *item, size_t expert, ffn *layer) {
    const size_t in = extent(item, 1), out = extent(item, 0);
    const size_t size = swiglu_describe_type(item->type).block_bytes;
    const uint8_t *source = item->data + (item->rank == 3 ? expert * in * out * size : 0);
    uint8_t *copy = own(layer, in * out, size);
    for (size_t row = 0; copy && row < out; row++)
        for (size_t column = 0; column < in; column++)
            memcpy(copy + (((row * in) + column) * size), source + (((column * out) + row) * size),
                   size);
    return copy;
}

/* Dense floats of one expert's share of a tensor. */
static float *decoded(const tensor *item, size_t experts, size_t expert, ffn *layer) {
    if (!tensor_is_usable(item)) return NULL;
    const size_t count = tensor_elements(item) / (experts ? experts : 1);
    const swiglu_matrix stored = {.data = slice(item, experts, expert, layer), .type = item->type};
    float *values = stored.data ? own(layer, count, sizeof *values) : NULL;
    return values && accepted(swiglu_decode(&stored, 1, count, values)) ? values : NULL;
}

/* ---- Scales that lie apart from their weights ------------------------------------------------ */

/* Safetensors keep NVFP4's scales apart and its codes in order. GGUF's block of 64 has four scales,
 * and then for each 16 weights 8 bytes, whose low halves hold the first 8 codes. */
static const uint8_t *join_nvfp4(const projection_tensors *p, ffn *layer) {
    enum { GROUPS = 4, GROUP_BYTES = 8, BLOCK_BYTES = GROUPS * (1 + GROUP_BYTES) };
    const size_t groups = tensor_elements(p->block_scales);
    uint8_t *blocks = own(layer, groups / GROUPS, BLOCK_BYTES);
    for (size_t g = 0; blocks && g < groups; g++) {
        uint8_t *block = blocks + (g / GROUPS * BLOCK_BYTES);
        const uint8_t *codes = p->weight->data + (g * GROUP_BYTES),
                      scale = p->block_scales->data[g];
        const unsigned signs = scale & 0x80 ? 0x88 : 0; /* GGUF's scale has none */
        block[g % GROUPS] = scale & 0x7F;
        for (size_t i = 0; i < GROUP_BYTES; i++) {
            const unsigned shift = i % 2 * 4, low = codes[i / 2] >> shift & 15U;
            const unsigned high = codes[4 + (i / 2)] >> shift & 15U;
            block[GROUPS + (g % GROUPS * GROUP_BYTES) + i] = (uint8_t)((low | high << 4) ^ signs);
        }
    }
    return blocks;
}

/* How many weights along an axis share a scale, or 0. The last tile may be cut short, so where
 * config.json states no length, only a power of two can be told from the shapes. */
static size_t tile_length(size_t weights, size_t scales, size_t stated) {
    if (scales <= 1) return scales * weights;
    size_t length = stated ? stated : 1;
    while (!stated && length * scales < weights) length *= 2;
    return (weights + length - 1) / length == scales ? length : 0;
}

/* The library has no type with a scale for each row or tile of FP8, so these are widened. */
static const float *widen_fp8(const projection_tensors *p, size_t expert, ffn *layer) {
    const tensor *weight = p->weight, *scales = p->block_scales;
    const size_t experts = layer->tensors.experts, *stated = layer->recipe.tile;
    const bool tiled = scales->rank == weight->rank;
    const bool fits = (tiled || scales->rank + 1 == weight->rank) && !layer->tensors.transposed &&
                      (!experts || scales->shape[0] == experts);
    const size_t rows = extent(weight, 1), columns = extent(weight, 0);
    const size_t across = tiled ? extent(scales, 0) : 1;
    const size_t height = fits ? tile_length(rows, extent(scales, tiled), stated[0]) : 0;
    const size_t width = tile_length(columns, across, stated[1]);
    if (!height || !width) {
        set_refusal("tensor %s is %s, which does not tile its matrix of %s", scales->name,
                    tensor_shape_text(scales).text, tensor_shape_text(weight).text);
        return NULL;
    }
    const float *factors = decoded(scales, experts, expert, layer);
    float *values = factors ? decoded(weight, experts, expert, layer) : NULL;
    for (size_t row = 0; values && row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            values[(row * columns) + column] *= factors[(row / height * across) + (column / width)];
    return values;
}

/* ---- Matrices -------------------------------------------------------------------------------- */

static bool load_weights(const projection_tensors *p, size_t expert, ffn *layer,
                         swiglu_matrix *matrix) {
    matrix->type = p->weight->type;
    if (p->block_scales && matrix->type == SWIGLU_NVFP4) {
        matrix->data = join_nvfp4(p, layer);
    } else if (p->block_scales) {
        matrix->data = widen_fp8(p, expert, layer);
        matrix->type = SWIGLU_F32;
    } else if (layer->tensors.transposed) {
        matrix->data = transpose(p->weight, expert, layer);
    } else {
        matrix->data = slice(p->weight, layer->tensors.experts, expert, layer);
    }
    return matrix->data != NULL;
}

/* `factor` multiplies the projection's result, bias and all. */
static bool load_matrix(const projection_tensors *p, size_t expert, float factor, ffn *layer,
                        swiglu_matrix *matrix) {
    const size_t experts = layer->tensors.experts;
    float scale = 1;
    if (!load_weights(p, expert, layer, matrix) ||
        (p->scale &&
         !tensor_read_scale(p->scale, experts ? experts : 1, experts ? expert : 0, &scale)))
        return false;
    if (p->scale && ends_with(p->scale->name, "global_scale")) scale = 1 / scale;
    scale *= factor;
    if (!isnormal(scale)) return REFUSE("tensor %s is scaled by %g", p->weight->name, scale);
    matrix->scale = scale == 1 ? 0 : scale;
    if (!p->bias) return true;
    float *bias = decoded(p->bias, experts, expert, layer);
    for (size_t i = 0; bias && i < extent(p->bias, 0); i++) bias[i] *= factor;
    matrix->bias = bias;
    return bias != NULL;
}

/* Turns desc->up, which is the whole fused matrix, into two views. */
static bool split_fused(const ffn_tensors *found, swiglu_layer_desc *desc) {
    size_t row_bytes = 0;
    if (!accepted(swiglu_row_bytes(desc->up.type, found->d_model, &row_bytes))) return false;
    const bool interleaved = found->layout == SWIGLU_INTERLEAVED;
    if (interleaved) {
        desc->up.row_stride_bytes = 2 * row_bytes;
        desc->up.bias_stride = desc->up.bias ? 2 : 0;
    }
    desc->gate = desc->up;
    swiglu_matrix *second = found->layout == SWIGLU_UP_FIRST ? &desc->gate : &desc->up;
    const size_t skipped_rows = interleaved ? 1 : found->d_hidden;
    second->data = (const uint8_t *)second->data + (skipped_rows * row_bytes);
    if (second->bias) second->bias += skipped_rows;
    return true;
}

bool load_matrices(ffn *layer, size_t expert) {
    const ffn_tensors *found = &layer->tensors;
    const ffn_recipe *recipe = &layer->recipe;
    swiglu_layer_desc *desc = &layer->desc;
    if (found->down_norm) {
        layer->down_norm = (swiglu_norm){decoded(found->down_norm, 0, 0, layer), recipe->epsilon};
        if (!layer->down_norm.weight) return false;
    }
    return (!found->gate.weight ||
            load_matrix(&found->gate, expert, recipe->gate_factor, layer, &desc->gate)) &&
           load_matrix(&found->up, expert, 1, layer, &desc->up) &&
           load_matrix(&found->down, expert, recipe->down_factor, layer, &desc->down) &&
           (!found->fused || split_fused(found, desc));
}
