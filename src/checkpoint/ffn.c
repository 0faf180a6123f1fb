#include "ffn.h"

#include "activation.h"
#include "refusal.h"
#include "text.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const layout_names[] = {"gate-first", "up-first", "interleaved"};

/* ---- Inspecting ------------------------------------------------------------------------------ */

/* Counted from the innermost axis, which is 0. */
static size_t extent(const tensor *item, size_t axis) { return item->shape[item->rank - 1 - axis]; }

static const tensor *find_bias(const checkpoint *model, const char *stem, const char *weight) {
    char ending[64];
    const bool dotted = ends_with(weight, ".weight");
    const int kept = (int)(strlen(weight) - (dotted ? strlen(".weight") : 0));
    (void)snprintf(ending, sizeof ending, "%.*s%s", kept, weight, dotted ? ".bias" : "_bias");
    return tensor_find(&model->tensors, stem, ending);
}

static bool find_projection(const checkpoint *model, const ffn_site *site, const char *ending,
                            projection_tensors *found) {
    const tensor *weight = tensor_find(&model->tensors, site->stem, ending);
    const size_t rank = site->naming->role == ROLE_ROUTED ? 3 : 2;
    if (!weight) return REFUSE("tensor %s%s is missing", site->stem, ending);
    if (!tensor_is_usable(weight))
        return model->is_gguf
                   ? false
                   : REFUSE("%s; safetensors are read as F32, F16 or BF16", last_refusal());
    size_t bytes = 0;
    if (weight->rank != rank || !tensor_bytes(weight, &bytes) || bytes == 0)
        return REFUSE("tensor %s has the shape %s, which is not %s", weight->name,
                      tensor_shape_text(weight).text,
                      rank == 2 ? "a matrix" : "a stack of matrices");
    *found = (projection_tensors){weight, find_bias(model, site->stem, ending)};
    return !found->bias || tensor_is_usable(found->bias);
}

static bool has_shape(const tensor *item, const ffn_tensors *found, size_t out, size_t in) {
    return extent(item, !found->transposed) == out && extent(item, found->transposed) == in &&
           (item->rank == 2 || item->shape[0] == found->experts);
}

/* The down projection gives the sizes, and the others must agree. */
static bool weights_fit(ffn_tensors *found, unsigned traits) {
    const tensor *gate = found->gate.weight, *up = found->up.weight, *down = found->down.weight;
    const size_t d = extent(down, !found->transposed), h = extent(down, found->transposed);
    found->d_model = d;
    found->d_hidden = h;
    found->experts = down->rank == 3 ? down->shape[0] : 0;
    if (gate) return has_shape(gate, found, h, d) && has_shape(up, found, h, d);
    found->fused = (traits & MAY_BE_FUSED) && has_shape(up, found, 2 * h, d);
    found->plain = (traits & MAY_BE_PLAIN) && has_shape(up, found, h, d);
    return found->fused || found->plain;
}

static bool bias_fits(const projection_tensors *p, const ffn_tensors *found) {
    if (!p->bias) return true;
    const size_t out = extent(p->weight, !found->transposed);
    return (p->bias->rank + 1 == p->weight->rank && extent(p->bias, 0) == out &&
            (!found->experts || p->bias->shape[0] == found->experts)) ||
           REFUSE("tensor %s is %s, but its matrix is %s", p->bias->name,
                  tensor_shape_text(p->bias).text, tensor_shape_text(p->weight).text);
}

static bool shapes_fit(ffn_tensors *found, unsigned traits) {
    const tensor *gate = found->gate.weight, *up = found->up.weight, *down = found->down.weight;
    if (!weights_fit(found, traits))
        return REFUSE("the shapes do not make a layer: %s is %s, down is %s, and gate is %s",
                      up->name, tensor_shape_text(up).text, tensor_shape_text(down).text,
                      gate ? tensor_shape_text(gate).text : "fused with up");
    return bias_fits(&found->gate, found) && bias_fits(&found->up, found) &&
           bias_fits(&found->down, found);
}

bool ffn_inspect(const checkpoint *model, const ffn_site *site, ffn_tensors *found) {
    const naming *names = site->naming;
    const unsigned traits = names->traits | (architecture_may_be_plain(model) ? MAY_BE_PLAIN : 0);
    *found = (ffn_tensors){.layout = names->layout};
    if ((names->gate && !find_projection(model, site, names->gate, &found->gate)) ||
        !find_projection(model, site, names->up, &found->up) ||
        !find_projection(model, site, names->down, &found->down))
        return false;
    if ((traits & BIASED_IS_INTERLEAVED) && found->up.bias) found->layout = SWIGLU_INTERLEAVED;
    if (shapes_fit(found, traits)) return true;
    found->transposed = (traits & MAY_BE_TRANSPOSED) && !model->is_gguf;
    return found->transposed && shapes_fit(found, traits);
}

const char *ffn_arrangement(const ffn_tensors *found) {
    if (found->fused) return layout_names[found->layout];
    return found->plain ? "plain" : "separate";
}

bool ffn_set_layout(ffn_tensors *found, const char *name) {
    if (!found->fused)
        return REFUSE("--layout is for a fused matrix, and this layer is %s",
                      ffn_arrangement(found));
    for (found->layout = 0; found->layout <= SWIGLU_INTERLEAVED; found->layout++)
        if (strcmp(name, layout_names[found->layout]) == 0) return true;
    return REFUSE("--layout takes gate-first, up-first or interleaved, not \"%s\"", name);
}

/* ---- Loading --------------------------------------------------------------------------------- */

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

static bool load_matrix(const ffn_tensors *found, const projection_tensors *p, size_t expert,
                        ffn *layer, swiglu_matrix *matrix) {
    matrix->type = p->weight->type;
    matrix->data = found->transposed ? transpose(p->weight, expert, layer)
                                     : slice(p->weight, found->experts, expert, layer);
    if (!matrix->data || !p->bias) return matrix->data != NULL;
    const swiglu_matrix stored = {.data = slice(p->bias, found->experts, expert, layer),
                                  .type = p->bias->type};
    float *bias = own(layer, extent(p->bias, 0), sizeof *bias);
    matrix->bias = bias;
    return stored.data && bias && accepted(swiglu_decode(&stored, 1, extent(p->bias, 0), bias));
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

bool ffn_load(const ffn_tensors *found, size_t expert, ffn *layer) {
    *layer = (ffn){.config = {.d_model = found->d_model,
                              .d_hidden = found->d_hidden,
                              .form = found->plain ? SWIGLU_PLAIN : SWIGLU_GATED}};
    swiglu_layer_desc *desc = &layer->desc;
    return (!found->gate.weight || load_matrix(found, &found->gate, expert, layer, &desc->gate)) &&
           load_matrix(found, &found->up, expert, layer, &desc->up) &&
           load_matrix(found, &found->down, expert, layer, &desc->down) &&
           (!found->fused || split_fused(found, desc));
}

void ffn_free(ffn *layer) {
    while (layer->copy_count) free(layer->copies[--layer->copy_count]);
}
