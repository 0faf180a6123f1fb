/* ATTENTION_STEP: FLASH_ATTN_EXT, as a call for each sequence. The queries, keys and values are
 * [sequences, heads, rows, width], and the result is [sequences, tokens, heads, width]. */
#include <math.h>

#include "kinds.h"

enum { WIDEST_HEAD = 8192, MOST_HEADS = 1 << 16 }; /* that the library takes */

/* The library reads its other types too, but no faster than ggml. */
static bool is_cache(const tensor *t, const tensor *queries) {
    const unsigned type = t->type;
    const bool is_fast = type == SWIGLU_F32 || type == SWIGLU_F16 || type == SWIGLU_BF16 ||
                         type == SWIGLU_Q8_0 || type == SWIGLU_Q4_0;
    if (!is_fast || !has_our_type(t) || !is_in_plain_memory(t) || !has_plain_rows(t)) return false;
    const size_t head_bytes = t->ne[0] / (size_t)ggml.blck_size(type) * t->nb[0];
    return t->ne[0] <= WIDEST_HEAD && (t->ne[2] == 1 || t->nb[2] >= head_bytes) &&
           queries->ne[2] % t->ne[2] == 0 && queries->ne[3] % t->ne[3] == 0;
}

/* A setting or a source that we do not know may change what the node means. */
static bool has_known_settings(const tensor *node) {
    for (int i = ATTENTION_PARAMS; i < MOST_PARAMS; i++)
        if (node->op_params[i]) return false;
    for (int i = ATTENTION_SOURCES; i < MOST_SOURCES; i++)
        if (node->src[i]) return false;
    const float cap = float_param(node, SOFT_CAP);
    return isnormal(float_param(node, SCORE_SCALE)) && !node->op_params[ALIBI_BIAS] &&
           (!node->op_params[SOFT_CAP] || (isnormal(cap) && cap > 0));
}

static size_t rows_seen(const tensor *node) {
    return node->src[ROW_INDICES] ? node->src[ROW_INDICES]->ne[0] : node->src[KEYS]->ne[1];
}

static bool has_known_extras(const tensor *node) {
    const tensor *q = node->src[QUERIES], *mask = node->src[MASK], *sinks = node->src[SINKS],
                 *indices = node->src[ROW_INDICES];
    return (!mask ||
            (mask->type == SWIGLU_F16 && has_our_type(mask) && has_plain_rows(mask) &&
             mask->ne[0] == rows_seen(node) && mask->ne[1] >= q->ne[1] && mask->ne[2] == 1)) &&
           (!sinks || (is_dense_f32(sinks) && sinks->ne[0] == q->ne[2])) &&
           (!indices || (indices->type == TYPE_I32 && ggml.is_contiguous(indices) &&
                         rows_of(indices) == q->ne[3]));
}

bool read_attention(reading *r, const tensor *node, step *s) {
    (void)r;
    (void)s;
    if (!is(node, OP_FLASH_ATTN_EXT)) return false;
    const tensor *q = node->src[QUERIES], *k = node->src[KEYS], *v = node->src[VALUES];
    return has_known_settings(node) && has_known_extras(node) && q->type == TYPE_F32 &&
           q->nb[0] == sizeof(float) && q->ne[2] <= MOST_HEADS && is_cache(k, q) &&
           is_cache(v, q) && k->ne[0] == q->ne[0] && k->ne[1] == v->ne[1] && k->ne[2] == v->ne[2] &&
           node->ne[0] == v->ne[0] && node->ne[1] == q->ne[2] && node->ne[2] == q->ne[1] &&
           !overlap(node, q);
}

static const void *part_for(const tensor *t, size_t index) {
    return (const char *)t->data + index * t->nb[3];
}

/* Neighbouring sequences share a cache, if there are fewer of those. */
static swiglu_matrix cache_view(const tensor *t, size_t sequence, size_t sequences) {
    return (swiglu_matrix){.data = part_for(t, sequence * t->ne[3] / sequences),
                           .type = (swiglu_type)t->type,
                           .row_stride_bytes = t->ne[1] > 1 ? t->nb[1] : 0};
}

static swiglu_attention describe_sequence(const tensor *node, size_t sequence) {
    const tensor *k = node->src[KEYS], *v = node->src[VALUES], *mask = node->src[MASK];
    const tensor *sinks = node->src[SINKS], *indices = node->src[ROW_INDICES];
    swiglu_attention a = {
        .heads = node->ne[1],
        .cache_heads = k->ne[2],
        .key_width = k->ne[0],
        .value_width = v->ne[0],
        .rows = rows_seen(node),
        .keys = cache_view(k, sequence, node->ne[3]),
        .values = cache_view(v, sequence, node->ne[3]),
        .key_head_stride_bytes = k->ne[2] > 1 ? k->nb[2] : 0,
        .value_head_stride_bytes = v->ne[2] > 1 ? v->nb[2] : 0,
        .row_indices = indices ? (const int32_t *)indices->data + sequence * indices->ne[0] : NULL,
        .scale = float_param(node, SCORE_SCALE),
        .soft_cap = float_param(node, SOFT_CAP),
        .sinks = sinks ? sinks->data : NULL};
    if (mask)
        a.mask = (swiglu_matrix){.data = part_for(mask, sequence % mask->ne[3]),
                                 .type = SWIGLU_F16,
                                 .row_stride_bytes = mask->ne[1] > 1 ? mask->nb[1] : 0};
    return a;
}

bool run_attention(const step *s, const tensor *queries) {
    tensor x = *queries; /* with its tokens before its heads */
    x.ne[1] = queries->ne[2];
    x.nb[1] = queries->nb[2];
    x.ne[2] = queries->ne[1];
    x.nb[2] = queries->nb[1];
    if (!ggml.is_contiguous(&x) && !stage(s, &x)) return false;
    for (size_t sequence = 0; sequence < x.ne[3]; sequence++) {
        const swiglu_attention attention = describe_sequence(s->result, sequence);
        swiglu_batch batch = {.tokens = x.ne[2],
                              .x = part_for(&x, sequence),
                              .y = (float *)part_for(s->result, sequence),
                              ON_CREW(crew_of(s))};
        size_t bytes;
        if (!ok(swiglu_attend_workspace_bytes(&attention, &batch, &bytes)) ||
            !give_workspace(s->resources->workspaces, &batch, bytes) ||
            !ok(swiglu_attend(&attention, &batch)))
            return false;
    }
    return true;
}
