#include "sections.h"

#include "text.h"

#include <ctype.h>
#include <string.h>

/* The words of a stem that say where in a model's main stack an FFN lies, and no more. */
static const char plain_words[] =
    "model transformer backbone encoder decoder bert roberta language_model text_model layers "
    "wrapped_encoder wrapped_decoder global_transformer layer blocks block blk h stages resblocks "
    "mlp mlps mlp_block ffn ff feed_forward feed_forward1 feed_forward2 ff1 ff2 ffn1 ffn2 mixer "
    "intermediate DenseReluDense moe block_sparse_moe experts share_expert shared_expert "
    "shared_experts shared_mlp";

/* How stems spell a section, where that is not its key. */
static const struct {
    const char *keys, *spellings;
} synonyms[] = {
    {"text llm language", "text language llm"},
    {"vision vision_encoder", "vision visual image img video"},
    {"audio", "audio speech"},
};

static const char name_endings[] = "_model _tower _encoder _backbone _transformer _embed";

static bool is_section(const json_walk *member) {
    return json_object_is_type(member->value, json_type_object) &&
           (ends_with(member->key, "_config") || json_member(member->value, "model_type") ||
            is_any_of(member->key, "encoder decoder vision_encoder")) &&
           !holds_any_of(member->key, "quantization per_layer attn");
}

static size_t name_length(const char *key) {
    return strlen(key) - (ends_with(key, "_config") ? strlen("_config") : 0);
}

/* How much of the start of a stem's word is the section's name, or 0. */
static size_t named_length(const char *key, const char *word) {
    const size_t name = name_length(key), piece = strcspn(word, "_.");
    if (name && strncmp(word, key, name) == 0 && strchr("_.", word[name])) return name;
    for (size_t i = 0; i < sizeof synonyms / sizeof synonyms[0]; i++)
        if (list_has(synonyms[i].keys, key, name) && list_has(synonyms[i].spellings, word, piece))
            return piece;
    return 0;
}

/* "audio_tower" and "local_decoder" name a section, but "text_enhancer_layer" does not. */
static json_object *named_section(json_object *outer, const char *word) {
    if (starts_with(word, "local_")) word += strlen("local_");
    json_object *best = NULL;
    size_t longest = 0;
    for (json_walk member = json_members(outer); json_next(&member);) {
        const size_t length = is_section(&member) ? named_length(member.key, word) : 0;
        const char *rest = word + length;
        if (length <= longest ||
            (*rest != '.' && !list_has(name_endings, rest, strcspn(rest, "."))))
            continue;
        best = member.value;
        longest = length;
    }
    return best;
}

static bool has_sections(json_object *config) {
    for (json_walk member = json_members(config); json_next(&member);)
        if (is_section(&member)) return true;
    return false;
}

static bool names_a_tower(const char *word) {
    return named_length("vision", word) || named_length("audio", word);
}

/* Some words only repeat which model this is: a base model's prefix, or the tower's name. */
static bool is_accounted_for(json_object *config, const section *s, const char *word, bool first) {
    const size_t length = strcspn(word, ".");
    const char *type = json_text(json_member(s->keys, "model_type"));
    if (isdigit((unsigned char)*word) || starts_with(word, "expert_") ||
        list_has(plain_words, word, length) || (type && list_has(type, word, length)))
        return true;
    if (names_a_tower(word)) return !json_member(s->keys, "vocab_size") && !has_sections(s->keys);
    const bool before_a_number = word[strcspn(word, "0123456789")] != 0;
    return first && before_a_number && !has_sections(config);
}

section section_for(json_object *config, const char *stem) {
    section s = {.keys = config};
    const char *encoder = NULL;
    bool in_tower = false;
    for (const char *word = stem; *word; word += strcspn(word, ".") + 1) {
        json_object *inner = named_section(s.keys, word);
        in_tower |= names_a_tower(word);
        if (starts_with(word, "encoder.")) encoder = inner ? NULL : word;
        if (inner)
            s = (section){.keys = inner};
        else if (!s.stray_word && !is_accounted_for(config, &s, word, word == stem))
            s.stray_word = word;
    }
    if (in_tower) return s;

    /* The language model may go unnamed. An unnamed encoder beside it may as well be the tower. */
    json_object *text = named_section(s.keys, "text."), *vision = named_section(s.keys, "vision.");
    if (text && vision && encoder) return (section){.keys = vision, .stray_word = encoder};
    if (text && !json_member(s.keys, "decoder_layers")) s.keys = text;
    if (s.keys != config) s.inherited = config;
    return s;
}
