/* From a GGUF file's tensors to the library's layers. */
#include "llama.h"
#include "refusal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct loader {
    const tensor_table *tensors;
    bool *used; /* for each tensor */
    llama_settings settings;
    llama_model *model;
    char prefix[32]; /* of the tensors being looked up: "blk.3." */
} loader;

/* ---- Tensors --------------------------------------------------------------------------------- */

static const tensor *find(const loader *from, const char *name, const char *kind) {
    char ending[64];
    (void)snprintf(ending, sizeof ending, "%s.%s", name, kind);
    const tensor *item = tensor_find(from->tensors, from->prefix, ending);
    if (item)
        from->used[item - from->tensors->items] = true;
    else
        set_refusal("tensor %s%s is missing", from->prefix, ending);
    return item;
}

static bool as_vector(const tensor *item, size_t length, const float **values) {
    if (!item) return false;
    if (item->type != SWIGLU_F32 || item->rank != 1 || item->shape[0] != length)
        return REFUSE("tensor %s is %s %s, not F32 [%zu]", item->name, item->type_name,
                      tensor_shape_text(item).text, length);
    *values = (const float *)item->data;
    return true;
}

static bool read_norm(const loader *from, const char *name, size_t width, swiglu_norm *norm) {
    norm->epsilon = from->model->epsilon;
    return as_vector(find(from, name, "weight"), width, &norm->weight);
}

static bool read_weight(const loader *from, const char *name, size_t rows, size_t columns,
                        swiglu_matrix *matrix) {
    const tensor *weight = find(from, name, "weight");
    if (!weight || !tensor_is_usable(weight)) return false;
    if (weight->rank != 2 || weight->shape[0] != rows || weight->shape[1] != columns)
        return REFUSE("tensor %s is %s, not [%zu, %zu]", weight->name,
                      tensor_shape_text(weight).text, rows, columns);
    *matrix = (swiglu_matrix){.data = weight->data, .type = weight->type};
    (void)find(from, name, "input_scale"); /* only says how a GPU would round the activations */
    const tensor *scale = find(from, name, "scale");
    return accepted(swiglu_row_bytes(weight->type, columns, &matrix->row_stride_bytes)) &&
           (!scale || tensor_read_scale(scale, 1, 0, &matrix->scale));
}

static bool read_matrix(const loader *from, const char *name, size_t rows, size_t columns,
                        swiglu_matrix *matrix) {
    const tensor *bias = find(from, name, "bias");
    return read_weight(from, name, rows, columns, matrix) &&
           (!bias || as_vector(bias, rows, &matrix->bias));
}

static bool check_all_used(const loader *from) {
    for (size_t i = 0; i < from->tensors->count; i++)
        if (!from->used[i])
            return REFUSE("tensor %s has no place in this example's model",
                          from->tensors->items[i].name);
    return true;
}

/* ---- Layers ---------------------------------------------------------------------------------- */

static bool takes_bf16(const loader *from, swiglu_type type) {
    return from->settings.bf16_activations && type == SWIGLU_BF16;
}

static bool takes_int8(const loader *from, swiglu_type type) {
    return from->settings.int8_activations && swiglu_describe_type(type).block_length > 1;
}

/* Once a matrix is packed, the file's copy leaves memory, so the two never add up. */
static bool create_linear(const loader *from, swiglu_linear_desc desc, swiglu_linear **linear) {
    desc.pack = from->settings.pack;
    desc.fast = from->settings.fast;
    desc.bf16_activations = takes_bf16(from, desc.weight.type);
    desc.int8_activations = takes_int8(from, desc.weight.type);
    desc.parallel_for = swiglu_pool_run;
    desc.pool = from->model->pool;
    if (!accepted(swiglu_linear_create(&desc, linear))) return false;
    if (from->model->packed)
        release_pages((byte_span){desc.weight.data, desc.d_out * desc.weight.row_stride_bytes});
    return true;
}

static bool load_linear(const loader *from, const char *name, const char *norm, size_t d_in,
                        size_t d_out, swiglu_linear **linear) {
    swiglu_linear_desc desc = {.d_in = d_in, .d_out = d_out, .normalize = norm != NULL};
    return read_matrix(from, name, d_out, d_in, &desc.weight) &&
           (!norm || read_norm(from, norm, d_in, &desc.norm)) && create_linear(from, desc, linear);
}

static bool load_ffn(const loader *from, llama_block *block) {
    static const char *const names[] = {"ffn_gate", "ffn_up", "ffn_down"};
    const swiglu_config config = {.d_model = from->model->d_model,
                                  .d_hidden = from->model->d_hidden};
    swiglu_layer_desc desc = {
        .normalize = true, .pack = from->settings.pack, .fast = from->settings.fast};
    swiglu_matrix *matrices[] = {&desc.gate, &desc.up, &desc.down};
    for (size_t i = 0; i < 3; i++) {
        const bool is_down = matrices[i] == &desc.down;
        swiglu_linear_desc alone = {.d_in = is_down ? config.d_hidden : config.d_model,
                                    .d_out = is_down ? config.d_model : config.d_hidden};
        if (!read_matrix(from, names[i], alone.d_out, alone.d_in, &alone.weight)) return false;
        if (from->model->packed && !create_linear(from, alone, &block->packed[i])) return false;
        *matrices[i] =
            block->packed[i] ? (swiglu_matrix){.packed = block->packed[i]} : alone.weight;
        desc.bf16_activations |= takes_bf16(from, alone.weight.type);
        desc.int8_activations |= takes_int8(from, alone.weight.type);
    }
    return read_norm(from, "ffn_norm", config.d_model, &desc.norm) &&
           accepted(swiglu_layer_create(&config, &desc, &block->ffn));
}

static bool load_blocks(loader from, llama_model *m) {
    const size_t width = m->heads * m->head_size, kv_width = m->kv_heads * m->head_size;
    m->blocks = allocate_or_refuse(m->block_count, sizeof *m->blocks);
    if (!m->blocks) return false;
    for (size_t i = 0; i < m->block_count; i++) {
        llama_block *block = &m->blocks[i];
        (void)snprintf(from.prefix, sizeof from.prefix, "blk.%zu.", i);
        if (!load_linear(&from, "attn_q", "attn_norm", m->d_model, width, &block->qkv[0]) ||
            !load_linear(&from, "attn_k", "attn_norm", m->d_model, kv_width, &block->qkv[1]) ||
            !load_linear(&from, "attn_v", "attn_norm", m->d_model, kv_width, &block->qkv[2]) ||
            !load_linear(&from, "attn_output", NULL, width, m->d_model, &block->output) ||
            !load_ffn(&from, block))
            return false;
    }
    return true;
}

/* A file without an output matrix ties it to the embedding. */
static bool load_embedding_and_head(const loader *from, llama_model *m) {
    const char *head = find(from, "output", "weight") ? "output" : "token_embd";
    const tensor *embedding = find(from, "token_embd", "weight");
    if (!embedding) return false;
    m->vocabulary = embedding->shape[0];
    return read_weight(from, "token_embd", m->vocabulary, m->d_model, &m->embedding) &&
           load_linear(from, head, "output_norm", m->d_model, m->vocabulary, &m->head);
}

/* Llama 3.1 and later stretch each frequency by a factor of its own. */
static bool load_frequencies(const loader *from, llama_model *m) {
    const tensor *item = find(from, "rope_freqs", "weight");
    const float *factors = NULL;
    if (item && !as_vector(item, m->rotated_pairs, &factors)) return false;
    m->frequencies = allocate_or_refuse(m->rotated_pairs, sizeof *m->frequencies);
    for (size_t i = 0; m->frequencies && i < m->rotated_pairs; i++)
        m->frequencies[i] = pow(m->rope_base, -(double)i / (double)m->rotated_pairs) /
                            m->rope_stretch / (factors ? factors[i] : 1);
    return m->frequencies != NULL;
}

/* The head is the largest matrix, so it is packed first, while there is room for two copies. */
bool llama_load(const gguf_metadata *metadata, const tensor_table *tensors, llama_settings settings,
                llama_model *model) {
    *model = (llama_model){.packed = settings.pack || settings.fast};
    const loader from = {.tensors = tensors,
                         .used = allocate_or_refuse(tensors->count, sizeof(bool)),
                         .settings = settings,
                         .model = model};
    const bool ok = from.used && llama_read_keys(metadata, model) &&
                    accepted(swiglu_pool_create(settings.threads, &model->pool)) &&
                    load_frequencies(&from, model) && load_embedding_and_head(&from, model) &&
                    load_blocks(from, model) && check_all_used(&from);
    free(from.used);
    return ok;
}

void llama_free(llama_model *model) {
    for (size_t i = 0; model->blocks && i < model->block_count; i++) {
        const llama_block *block = &model->blocks[i];
        swiglu_layer_destroy(block->ffn);
        swiglu_linear_destroy(block->output);
        for (size_t j = 0; j < 3; j++) {
            swiglu_linear_destroy(block->qkv[j]);
            swiglu_linear_destroy(block->packed[j]);
        }
    }
    swiglu_pool_destroy(model->pool);
    swiglu_linear_destroy(model->head);
    free(model->blocks);
    free(model->frequencies);
}
