/* A GGUF file's keys. Those that llama.cpp reads for this architecture are applied or refused. */
#include "llama.h"
#include "refusal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

enum { MAX_SIZE = 1 << 24 }; /* so that the product of two sizes cannot overflow */

/* Read below, or without effect on the logits once those are. Each follows "llama.". */
static const char known_keys[] =
    "embedding_length feed_forward_length block_count context_length vocab_size expert_count "
    "expert_used_count nextn_predict_layers tensor_data_layout attention.causal "
    "attention.head_count attention.head_count_kv attention.key_length attention.value_length "
    "attention.layer_norm_rms_epsilon rope.dimension_count rope.freq_base rope.scale_linear "
    "rope.scaling.type rope.scaling.factor rope.scaling.attn_factor rope.scaling.finetuned "
    "rope.scaling.original_context_length";

/* NaN, if the key is there and holds no number. */
static double number(const gguf_metadata *keys, const char *key, double otherwise) {
    const gguf_entry *entry = gguf_find(keys, key);
    return entry ? gguf_number_at(entry, 0, NAN) : otherwise;
}

/* `otherwise` is 0 for a key that must be there. */
static bool read_size(const gguf_metadata *keys, const char *key, size_t otherwise, size_t *size) {
    const double value = number(keys, key, (double)otherwise);
    if (!(value >= 1 && value <= MAX_SIZE))
        return REFUSE("key %s is missing, or not between 1 and %d", key, MAX_SIZE);
    *size = (size_t)value;
    return true;
}

static bool read_real(const gguf_metadata *keys, const char *key, double otherwise, double *real) {
    *real = number(keys, key, otherwise);
    return (*real >= 0 && *real <= FLT_MAX) || REFUSE("key %s is %g", key, *real);
}

static bool read_sizes(const gguf_metadata *keys, llama_model *m) {
    size_t rotated = 0;
    if (!read_size(keys, "llama.embedding_length", 0, &m->d_model) ||
        !read_size(keys, "llama.feed_forward_length", 0, &m->d_hidden) ||
        !read_size(keys, "llama.block_count", 0, &m->block_count) ||
        !read_size(keys, "llama.context_length", 0, &m->context) ||
        !read_size(keys, "llama.attention.head_count", 0, &m->heads) ||
        !read_size(keys, "llama.attention.head_count_kv", m->heads, &m->kv_heads) ||
        !read_size(keys, "llama.attention.key_length", m->d_model / m->heads, &m->head_size) ||
        !read_size(keys, "llama.rope.dimension_count", m->head_size, &rotated))
        return false;
    if (m->heads % m->kv_heads)
        return REFUSE("%zu heads cannot share %zu key heads evenly", m->heads, m->kv_heads);
    if (m->head_size > LLAMA_MAX_HEAD_SIZE)
        return REFUSE("a head has %zu values; the limit is %d", m->head_size, LLAMA_MAX_HEAD_SIZE);
    if (rotated > m->head_size)
        return REFUSE("%zu values are to be rotated, but a head has %zu", rotated, m->head_size);
    m->rotated_pairs = rotated / 2;
    return true;
}

static bool read_constants(const gguf_metadata *keys, llama_model *m) {
    const gguf_string scaling = gguf_text(keys, "llama.rope.scaling.type");
    if (scaling.length && !gguf_text_is_any(scaling, "none linear"))
        return REFUSE("key llama.rope.scaling.type is \"%.*s\", which is not supported",
                      (int)scaling.length, scaling.text);
    double epsilon = 0, older_stretch = 0;
    if (!read_real(keys, "llama.attention.layer_norm_rms_epsilon", 1e-5, &epsilon) ||
        !read_real(keys, "llama.rope.freq_base", 10000, &m->rope_base) ||
        !read_real(keys, "llama.rope.scale_linear", 1, &older_stretch) ||
        !read_real(keys, "llama.rope.scaling.factor", older_stretch, &m->rope_stretch) ||
        !read_real(keys, "llama.rope.scaling.attn_factor", 1, &m->rope_gain))
        return false;
    if (m->rope_stretch == 0 || gguf_text_is(scaling, "none")) m->rope_stretch = 1;
    m->epsilon = fmaxf((float)epsilon, FLT_MIN); /* the library takes 0 for its default */
    return true;
}

static bool check_other_keys(const gguf_metadata *keys) {
    static const char prefix[] = "llama.";
    for (size_t i = 0; i < keys->count; i++) {
        const gguf_string key = keys->entries[i].key;
        if (gguf_text_starts(key, "prism.hadamard."))
            return REFUSE("key %.*s says that the weights are rotated, which is not supported",
                          (int)key.length, key.text);
        if (!gguf_text_starts(key, prefix)) continue;
        const gguf_string rest = {key.text + sizeof prefix - 1, key.length - (sizeof prefix - 1)};
        if (gguf_text_is_any(rest, known_keys)) continue;
        set_refusal("key %.*s is not applied", (int)key.length, key.text);
        (void)fprintf(stderr, "Warning: %s\n", last_refusal());
    }
    return true;
}

bool llama_read_keys(const gguf_metadata *metadata, llama_model *model) {
    const gguf_string architecture = gguf_text(metadata, "general.architecture");
    if (number(metadata, "split.count", 1) > 1)
        return REFUSE("it is one part of a split model; join them with llama-gguf-split --merge");
    if (!gguf_text_is(architecture, "llama"))
        return REFUSE("its architecture is \"%.*s\"; this example runs only \"llama\"",
                      (int)architecture.length, architecture.text);
    if (number(metadata, "llama.expert_count", 0) != 0)
        return REFUSE("it is a mixture of experts; this example runs only dense models");
    if (number(metadata, "llama.attention.causal", 1) != 1)
        return REFUSE("key llama.attention.causal is false; this example attends only backwards");
    if (number(metadata, "llama.nextn_predict_layers", 0) != 0)
        return REFUSE("key llama.nextn_predict_layers sets blocks aside, which is not supported");
    return read_sizes(metadata, model) && read_constants(metadata, model) &&
           check_other_keys(metadata);
}
