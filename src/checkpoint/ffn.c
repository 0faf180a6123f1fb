#include "ffn.h"

#include "matrices.h"
#include "neighbours.h"
#include "refusal.h"

#include <stdlib.h>

static bool settle_form(const checkpoint *model, const ffn_site *site, bool flagged, ffn *layer) {
    const char *gate = site->naming->usual_gate;
    const plainness plain = layer->recipe.plain;
    if (!gate || !layer->tensors.plain || plain == PLAIN_STATED) return true;
    if (model->parts.missing && !model->parts.index)
        return REFUSE("tensor %s%s is missing", site->stem, gate);
    if (plain == PLAIN_POSSIBLE) return true;
    if (!flagged)
        return REFUSE("tensor %s%s is missing; with --activation the layer runs without a gate",
                      site->stem, gate);
    add_warning(&layer->warnings, "there is no %s%s, so the layer runs without a gate", site->stem,
                gate);
    return true;
}

static bool settle_layout(const ffn_site *site, const char *flag, ffn *layer) {
    ffn_tensors *found = &layer->tensors;
    const unsigned traits = site->naming->traits;
    if ((traits & SQUARE_IS_UNCLEAR) && site->role == ROLE_DENSE &&
        found->d_model == found->d_hidden)
        add_warning(&layer->warnings,
                    "the matrices are square, so their shapes do not confirm that %s is down, "
                    "and [out, in]",
                    found->down.weight->name);
    if (flag) return ffn_set_layout(found, flag);
    if (!found->fused) return true;
    if (layer->recipe.layout) return ffn_set_layout(found, layer->recipe.layout);
    if ((traits & ORDER_VARIES) || found->layout == SWIGLU_INTERLEAVED || layer->recipe.unknown)
        add_warning(&layer->warnings, "the fused order %s is a guess; --layout settles it",
                    ffn_arrangement(found));
    return true;
}

bool ffn_open(const checkpoint *model, const ffn_site *site, size_t expert, ffn_flags flags,
              ffn *layer) {
    *layer = (ffn){0};
    ffn_tensors *found = &layer->tensors;
    const recipe_query query = {model, site, found, flags.activation, &layer->warnings};
    if (!ffn_inspect(model, site, found) ||
        !check_neighbours(model, site, found, &layer->warnings) ||
        !recipe_find(&query, &layer->recipe) ||
        !settle_form(model, site, flags.activation != NULL, layer) ||
        !settle_layout(site, flags.layout, layer))
        return false;
    layer->config = (swiglu_config){.d_model = found->d_model,
                                    .d_hidden = found->d_hidden,
                                    .form = found->plain ? SWIGLU_PLAIN : SWIGLU_GATED,
                                    .activation = layer->recipe.activation};
    return load_matrices(layer, expert);
}

void ffn_free(ffn *layer) {
    while (layer->copy_count) free(layer->copies[--layer->copy_count]);
}
