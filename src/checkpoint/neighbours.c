#include "neighbours.h"

#include "refusal.h"
#include "text.h"

#include <ctype.h>
#include <string.h>

typedef enum relation { APART, OUTER_NORM, INSIDE } relation;

typedef struct surroundings {
    const ffn_site *site;
    const ffn_tensors *found;
    bool is_gguf;
    bool
        is_block; /* the stem is a whole block's, with attention and norms, and not the FFN's own */
} surroundings;

static const char mixers[] = "attn attention mixer ssm";

/* llama.cpp's ffn_ tensors that are other FFNs', a router's, or act before or after the FFN. */
static const char gguf_apart[] =
    "ffn_gate ffn_up ffn_down ffn_gate_exps ffn_up_exps ffn_gate_up_exps ffn_down_exps "
    "ffn_gate_shexp ffn_up_shexp ffn_down_shexp ffn_gate_chexps ffn_up_chexps ffn_down_chexps "
    "ffn_gate_inp ffn_gate_inp_shexp ffn_gate_tid2eid ffn_exp_embd ffn_router_eda ffn_router_fc1 "
    "ffn_router_fc2 ffn_router_norm ffn_router_out ffn_norm ffn_norm_exps ffn_norm_ada_up "
    "ffn_norm_ada_down ffn_pre_exp_norm ffn_latent_up ffn_latent_down ffn_routed_up "
    "ffn_routed_down ffn_routed_norm ffn_conv_base ffn_conv_proj ffn_post_conv ffn_res_query "
    "ffn_res_scale_hs ffn_res_score ffn_resid_alpha ffn_resid_beta ffn_resid_scale";

/* Beside a matrix, these say how a GPU rounds the activations, and leave the layer as it is. */
static bool only_rounds(const char *rest) {
    return holds_any_of(rest, "input_scale input_global_scale activation_scale _extra_state");
}

static bool is_used(const ffn_tensors *found, const tensor *item) {
    const projection_tensors *all[] = {&found->gate, &found->up, &found->down};
    for (size_t i = 0; i < 3; i++)
        if (item == all[i]->weight || item == all[i]->bias || item == all[i]->scale ||
            item == all[i]->block_scales)
            return true;
    return item == found->down_norm;
}

static bool is_under_a_matrix(const naming *names, const char *rest) {
    const char *endings[] = {names->gate, names->up, names->down, names->usual_gate};
    for (size_t i = 0; i < 4; i++) {
        const size_t length = endings[i] ? matrix_name_length(endings[i]) : 0;
        if (length && strncmp(rest, endings[i], length) == 0 && rest[length] == '.') return true;
    }
    return false;
}

/* Of an absent tensor only the name is known, and it is taken to have the usual shape. */
static bool is_outer_norm(const surroundings *s, const tensor *item, const char *rest) {
    const size_t d_model = s->found->d_model;
    const bool may_be_hidden = !item->rank || d_model == s->found->d_hidden;
    if (!holds_any_of(rest, "norm ln") || holds_any_of(rest, "sub_norm exp_norm expert_norm") ||
        (may_be_hidden && (!s->is_block || strstr(rest, "ffn_layernorm"))))
        return false;
    return !item->rank || tensor_elements(item) == d_model;
}

/* In a block, most tensors are not the FFN's. Its own show by their names or their width. */
static relation relation_in_block(const surroundings *s, const tensor *item, const char *rest) {
    const size_t first = strcspn(rest, "."), d_hidden = s->found->d_hidden;
    if (s->is_gguf && list_has(gguf_apart, rest, first)) return APART;
    if (s->is_gguf && starts_with(rest, "ffn_post_exp_norm"))
        return s->site->role == ROLE_ROUTED ? INSIDE : APART;
    const bool in_a_list = rest[first] && isdigit((unsigned char)rest[first + 1]);
    if (in_a_list || holds_any_of(rest, mixers) || is_outer_norm(s, item, rest)) return APART;
    const bool named = starts_with(rest, "ffn") || starts_with(rest, "act") ||
                       strstr(rest, "intermediate_act") || strstr(rest, "sub_norm");
    const bool hidden_wide = item->rank == 1 && item->shape[0] == d_hidden &&
                             d_hidden != s->found->d_model && !ends_with(rest, "bias");
    /* An expert's width is often a head's, or a count of experts. */
    return named || (hidden_wide && s->site->role == ROLE_DENSE) ? INSIDE : APART;
}

static relation relation_of(const surroundings *s, const tensor *item) {
    const char *rest = item->name + strlen(s->site->stem);
    const size_t first = strcspn(rest, ".");
    if (is_used(s->found, item) || only_rounds(rest)) return APART;
    if (is_under_a_matrix(s->site->naming, rest)) return INSIDE;
    if (s->is_block) return relation_in_block(s, item, rest);
    if (list_has("experts shared_expert shared_experts", rest, first) ||
        (s->site->stacked && list_has("router router_bias gate bias", rest, first)))
        return APART;
    return is_outer_norm(s, item, rest) ? OUTER_NORM : INSIDE;
}

static const tensor *under(const tensor_table *table, size_t index, const char *stem) {
    return index < table->count && starts_with(table->items[index].name, stem)
               ? &table->items[index]
               : NULL;
}

static bool is_block(const checkpoint *model, const ffn_site *site) {
    const char *stem = site->stem;
    const size_t length = strlen(stem);
    size_t start = length ? length - 1 : 0;
    while (start > 0 && stem[start - 1] != '.') start--;
    const bool numbered = strspn(stem + start, "0123456789") + 1 == length - start;
    if (model->is_gguf || length == 0 || (numbered && site->role == ROLE_DENSE)) return true;
    const tensor *item = NULL;
    for (size_t i = tensor_first_under(&model->tensors, stem);
         (item = under(&model->tensors, i, stem)); i++)
        if (holds_any_of(item->name + length, "attn attention")) return true;
    return false;
}

/* Without an index, nothing says what the missing shards hold. */
static bool check_unseen_shards(const ffn_tensors *found, warning_list *warnings) {
    const projection_tensors *all[] = {&found->gate, &found->up, &found->down};
    for (size_t i = 0; i < 3; i++) {
        for (size_t j = 0; j < 3; j++)
            if (all[i]->weight && ((all[j]->bias && !all[i]->bias) ||
                                   (all[j]->scale && !all[i]->scale && !all[i]->block_scales)))
                return REFUSE("tensor %s lacks the bias or scale that %s has, which may be in a "
                              "missing shard",
                              all[i]->weight->name, all[j]->weight->name);
    }
    add_warning(warnings, "shards are missing, and no index says whether they hold a bias or a "
                          "scale of this layer");
    return true;
}

bool check_neighbours(const checkpoint *model, const ffn_site *site, const ffn_tensors *found,
                      warning_list *warnings) {
    const surroundings s = {site, found, model->is_gguf, is_block(model, site)};
    const char *stem = site->stem;
    const tensor *item = NULL, *norm = NULL;
    for (size_t i = tensor_first_under(&model->absent, stem);
         (item = under(&model->absent, i, stem)); i++)
        if (relation_of(&s, item) == INSIDE)
            return REFUSE("tensor %s is in a missing shard", item->name);
    for (size_t i = tensor_first_under(&model->tensors, stem);
         (item = under(&model->tensors, i, stem)); i++) {
        const relation kind = relation_of(&s, item);
        if (kind == OUTER_NORM) norm = item;
        if (kind == INSIDE)
            return REFUSE("tensor %s %s belongs to this layer, and the reader cannot apply it",
                          item->name, tensor_shape_text(item).text);
    }
    if (norm)
        add_warning(warnings, "%s is left out, as a norm before or after the layer", norm->name);
    return !model->parts.missing || model->parts.index || check_unseen_shards(found, warnings);
}
