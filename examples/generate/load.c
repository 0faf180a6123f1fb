/* From a GGUF file's tensors to the library's layers. */
#include "llama.h"
#include "refusal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_SIZE = 1 << 24 }; /* so that the product of two sizes cannot overflow */

typedef struct loader {
    const gguf_metadata *metadata;
    const tensor_table *tensors;
    llama_settings settings;
    size_t d_hidden;
    float epsilon;
    char prefix[32]; /* of the tensors being looked up: "blk.3." */
} loader;

static double number(const loader *from, const char *key, double otherwise) {
    return gguf_number_at(gguf_find(from->metadata, key), 0, otherwise);
}

/* `otherwise` is 0 for a key that must be there. */
static bool read_size(const loader *from, const char *key, size_t otherwise, size_t *size) {
    const double value = number(from, key, (double)otherwise);
    if (!(value >= 1 && value <= MAX_SIZE))
        return REFUSE("key %s is missing, or not between 1 and %d", key, MAX_SIZE);
    *size = (size_t)value;
    return true;
}

static bool read_sizes(loader *from, llama_model *m) {
    size_t rotated = 0;
    if (!read_size(from, "llama.embedding_length", 0, &m->d_model) ||
        !read_size(from, "llama.feed_forward_length", 0, &from->d_hidden) ||
        !read_size(from, "llama.block_count", 0, &m->block_count) ||
        !read_size(from, "llama.context_length", 0, &m->context) ||
        !read_size(from, "llama.attention.head_count", 0, &m->heads) ||
        !read_size(from, "llama.attention.head_count_kv", m->heads, &m->kv_heads) ||
        !read_size(from, "llama.attention.key_length", m->d_model / m->heads, &m->head_size) ||
        !read_size(from, "llama.rope.dimension_count", m->head_size, &rotated))
        return false;
    if (m->heads % m->kv_heads)
        return REFUSE("%zu heads cannot share %zu key heads evenly", m->heads, m->kv_heads);
    if (rotated > m->head_size)
        return REFUSE("%zu values are to be rotated, but a head has %zu", rotated, m->head_size);
    m->rotated_pairs = rotated / 2;
    from->epsilon = (float)number(from, "llama.attention.layer_norm_rms_epsilon", 1e-5);
    return true;
}

static const tensor *find(const loader *from, const char *name, const char *kind) {
    char ending[64];
    (void)snprintf(ending, sizeof ending, "%s.%s", name, kind);
    const tensor *item = tensor_find(from->tensors, from->prefix, ending);
    if (!item) set_refusal("tensor %s%s is missing", from->prefix, ending);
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
    norm->epsilon = from->epsilon;
    return as_vector(find(from, name, "weight"), width, &norm->weight);
}

static bool read_matrix(const loader *from, const char *name, size_t rows, size_t columns,
                        swiglu_matrix *matrix) {
    const tensor *weight = find(from, name, "weight");
    if (!weight || !tensor_is_usable(weight)) return false;
    if (weight->rank != 2 || weight->shape[0] != rows || weight->shape[1] != columns)
        return REFUSE("tensor %s is %s, not [%zu, %zu]", weight->name,
                      tensor_shape_text(weight).text, rows, columns);
    *matrix = (swiglu_matrix){.data = weight->data, .type = weight->type};
    const tensor *bias = find(from, name, "bias");
    return !bias || as_vector(bias, rows, &matrix->bias);
}

static bool takes_bf16(const loader *from, const swiglu_matrix *matrix) {
    return from->settings.bf16_activations && matrix->type == SWIGLU_BF16;
}

static bool takes_int8(const loader *from, const swiglu_matrix *matrix) {
    return from->settings.int8_activations && swiglu_describe_type(matrix->type).block_length > 1;
}

static bool load_linear(const loader *from, const char *name, const char *norm, size_t d_in,
                        size_t d_out, swiglu_linear **linear) {
    swiglu_linear_desc desc = {.d_in = d_in,
                               .d_out = d_out,
                               .normalize = norm != NULL,
                               .pack = from->settings.pack,
                               .threads = from->settings.threads};
    if (!read_matrix(from, name, d_out, d_in, &desc.weight)) return false;
    if (norm && !read_norm(from, norm, d_in, &desc.norm)) return false;
    desc.bf16_activations = takes_bf16(from, &desc.weight);
    desc.int8_activations = takes_int8(from, &desc.weight);
    return accepted(swiglu_linear_create(&desc, linear));
}

static bool load_ffn(const loader *from, size_t d_model, swiglu_layer **ffn) {
    const swiglu_config config = {.d_model = d_model, .d_hidden = from->d_hidden};
    swiglu_layer_desc desc = {
        .normalize = true, .pack = from->settings.pack, .threads = from->settings.threads};
    if (!read_matrix(from, "ffn_gate", config.d_hidden, d_model, &desc.gate) ||
        !read_matrix(from, "ffn_up", config.d_hidden, d_model, &desc.up) ||
        !read_matrix(from, "ffn_down", d_model, config.d_hidden, &desc.down) ||
        !read_norm(from, "ffn_norm", d_model, &desc.norm))
        return false;
    desc.bf16_activations =
        takes_bf16(from, &desc.gate) || takes_bf16(from, &desc.up) || takes_bf16(from, &desc.down);
    desc.int8_activations =
        takes_int8(from, &desc.gate) || takes_int8(from, &desc.up) || takes_int8(from, &desc.down);
    return accepted(swiglu_layer_create(&config, &desc, ffn));
}

static bool load_blocks(loader from, llama_model *m) {
    const size_t width = m->heads * m->head_size, kv_width = m->kv_heads * m->head_size;
    m->blocks = allocate_or_refuse(m->block_count, sizeof *m->blocks);
    if (!m->blocks) return false;
    for (size_t i = 0; i < m->block_count; i++) {
        llama_block *block = &m->blocks[i];
        (void)snprintf(from.prefix, sizeof from.prefix, "blk.%zu.", i);
        if (!load_linear(&from, "attn_q", "attn_norm", m->d_model, width, &block->query) ||
            !load_linear(&from, "attn_k", "attn_norm", m->d_model, kv_width, &block->key) ||
            !load_linear(&from, "attn_v", "attn_norm", m->d_model, kv_width, &block->value) ||
            !load_linear(&from, "attn_output", NULL, width, m->d_model, &block->output) ||
            !load_ffn(&from, m->d_model, &block->ffn))
            return false;
    }
    return true;
}

/* A file without an output matrix ties it to the embedding. */
static bool load_embedding_and_head(const loader *from, llama_model *m) {
    const char *head = find(from, "output", "weight") ? "output" : "token_embd";
    m->embedding = find(from, "token_embd", "weight");
    if (!m->embedding) return false;
    m->vocabulary = m->embedding->shape[0];
    return read_matrix(from, "token_embd", m->vocabulary, m->d_model, &(swiglu_matrix){0}) &&
           load_linear(from, head, "output_norm", m->d_model, m->vocabulary, &m->head);
}

/* Llama 3.1 and later stretch each frequency by a factor of its own. */
static bool load_frequencies(const loader *from, llama_model *m) {
    const gguf_string scaling = gguf_text(from->metadata, "llama.rope.scaling.type");
    const bool unscaled = gguf_text_is(scaling, "none");
    if (scaling.length && !unscaled && !gguf_text_is(scaling, "linear"))
        return REFUSE("RoPE scaling \"%.*s\" is not supported", (int)scaling.length, scaling.text);
    const double base = number(from, "llama.rope.freq_base", 10000);
    const double stretch = unscaled ? 1 : number(from, "llama.rope.scaling.factor", 1);
    const tensor *item = find(from, "rope_freqs", "weight");
    const float *factors = NULL;
    if (item && !as_vector(item, m->rotated_pairs, &factors)) return false;
    m->frequencies = allocate_or_refuse(m->rotated_pairs, sizeof *m->frequencies);
    for (size_t i = 0; m->frequencies && i < m->rotated_pairs; i++)
        m->frequencies[i] =
            pow(base, -(double)i / (double)m->rotated_pairs) / stretch / (factors ? factors[i] : 1);
    return m->frequencies != NULL;
}

bool llama_load(const gguf_metadata *metadata, const tensor_table *tensors, llama_settings settings,
                llama_model *model) {
    loader from = {.metadata = metadata, .tensors = tensors, .settings = settings};
    *model = (llama_model){.threads = settings.threads};
    const gguf_string architecture = gguf_text(metadata, "general.architecture");
    if (number(&from, "split.count", 1) > 1)
        return REFUSE("it is one part of a split model; join them with llama-gguf-split --merge");
    if (!gguf_text_is(architecture, "llama"))
        return REFUSE("its architecture is \"%.*s\"; this example runs only \"llama\"",
                      (int)architecture.length, architecture.text);
    if (number(&from, "llama.expert_count", 0) > 0)
        return REFUSE("it is a mixture of experts; this example runs only dense models");
    return read_sizes(&from, model) && load_frequencies(&from, model) &&
           load_embedding_and_head(&from, model) && load_blocks(from, model);
}

void llama_free(llama_model *model) {
    for (size_t i = 0; model->blocks && i < model->block_count; i++) {
        const llama_block *block = &model->blocks[i];
        swiglu_linear_destroy(block->query);
        swiglu_linear_destroy(block->key);
        swiglu_linear_destroy(block->value);
        swiglu_linear_destroy(block->output);
        swiglu_layer_destroy(block->ffn);
    }
    swiglu_linear_destroy(model->head);
    free(model->blocks);
    free(model->frequencies);
}
