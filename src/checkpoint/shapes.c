#include "shapes.h"

#include "refusal.h"
#include "text.h"

#include <stdio.h>
#include <string.h>

static const char *const layout_names[] = {"gate-first", "up-first", "interleaved"};

size_t matrix_name_length(const char *ending) {
    const char *weight = strstr(ending, ".weight");
    return weight ? (size_t)(weight - ending) : strlen(ending);
}

/* NAME.part beside NAME.weight, or NAME_part beside a bare NAME. */
static const tensor *find_part(const checkpoint *model, const char *stem, const char *ending,
                               const char *part) {
    char name[96];
    const size_t kept = matrix_name_length(ending);
    (void)snprintf(name, sizeof name, "%.*s%c%s", (int)kept, ending, ending[kept] ? '.' : '_',
                   part);
    return tensor_find(&model->tensors, stem, name);
}

/* Beside wider weights, these names belong to schemes in which they are no plain factor. They are
 * then left over, and refused. */
static void find_scales(const checkpoint *model, const char *stem, const char *ending,
                        projection_tensors *p) {
    static const char *const fp8_names[] = {"weight_scale", "weight_scale_inv", "scale",
                                            "scale_inv"};
    if (model->is_gguf) {
        p->scale = find_part(model, stem, ending, "scale");
    } else if (p->weight->type == SWIGLU_NVFP4) {
        p->block_scales = find_part(model, stem, ending, "weight_scale");
        p->scale = find_part(model, stem, ending, "weight_scale_2");
        if (!p->scale) p->scale = find_part(model, stem, ending, "weight_global_scale");
    } else if (p->weight->type == SWIGLU_F8_E4M3) {
        const tensor *scales = NULL;
        for (size_t i = 0; !scales && i < sizeof fp8_names / sizeof fp8_names[0]; i++)
            scales = find_part(model, stem, ending, fp8_names[i]);
        const size_t matrices = p->weight->rank == 3 ? p->weight->shape[0] : 1;
        *(scales && tensor_elements(scales) == matrices ? &p->scale : &p->block_scales) = scales;
    }
}

static bool find_projection(const checkpoint *model, const ffn_site *site, const char *ending,
                            projection_tensors *found) {
    const tensor *weight = tensor_find(&model->tensors, site->stem, ending);
    const size_t rank = site->stacked ? 3 : 2;
    if (!weight) return REFUSE("tensor %s%s is missing", site->stem, ending);
    if (!tensor_is_usable(weight))
        return model->is_gguf ? false
                              : REFUSE("%s; safetensors are read as F32, F16, BF16, F8_E4M3 or "
                                       "NVFP4, and other types from GGUF",
                                       last_refusal());
    size_t bytes = 0;
    if (weight->rank != rank || !tensor_bytes(weight, &bytes) || bytes == 0)
        return REFUSE("tensor %s has the shape %s, which is not %s", weight->name,
                      tensor_shape_text(weight).text,
                      rank == 2 ? "a matrix" : "a stack of matrices");
    *found = (projection_tensors){.weight = weight,
                                  .bias = find_part(model, site->stem, ending, "bias")};
    find_scales(model, site->stem, ending, found);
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

/* BitNet's. Norms under other names may be LayerNorms, which the library lacks. */
static const tensor *find_down_norm(const checkpoint *model, const ffn_site *site,
                                    const ffn_tensors *found) {
    const tensor *norm = tensor_find(&model->tensors, site->stem, "ffn_sub_norm.weight");
    const bool fits = norm && norm->data && norm->rank == 1 && norm->shape[0] == found->d_hidden;
    return fits && !found->plain && site->role == ROLE_DENSE ? norm : NULL;
}

bool ffn_inspect(const checkpoint *model, const ffn_site *site, ffn_tensors *found) {
    const naming *names = site->naming;
    *found = (ffn_tensors){.layout = names->layout};
    if ((names->gate && !find_projection(model, site, names->gate, &found->gate)) ||
        !find_projection(model, site, names->up, &found->up) ||
        !find_projection(model, site, names->down, &found->down))
        return false;
    if ((names->traits & BIASED_IS_INTERLEAVED) && found->up.bias)
        found->layout = SWIGLU_INTERLEAVED;
    if (!shapes_fit(found, names->traits)) {
        found->transposed = (names->traits & MAY_BE_TRANSPOSED) && !model->is_gguf &&
                            found->up.weight->type != SWIGLU_NVFP4 &&
                            found->down.weight->type != SWIGLU_NVFP4;
        if (!found->transposed || !shapes_fit(found, names->traits)) return false;
    }
    found->down_norm = find_down_norm(model, site, found);
    return true;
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
