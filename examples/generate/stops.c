#include "stops.h"

#include "refusal.h"

#include <stdlib.h>

/* Many files name only one of their end tokens, so llama.cpp knows the others by their text. */
static const char ending_texts[] =
    "<|eot_id|> <|eom_id|> <|eot|> <|im_end|> <|ifm|im_end|> <|end|> <|return|> <|call|> <|calls|> "
    "<|flush|> <|endoftext|> <|end_of_text|> <end_of_turn> <end_of_utterance> </s> <eos> <turn|> "
    "<|tool_response> <EOT> _<EOT> [EOT] [EOS] [e~[ <｜end▁of▁sentence｜>";

/* Where the file lacks the key, one of the texts stands in. */
static const struct {
    const char *key, *texts;
} ending_keys[] = {
    {"tokenizer.ggml.eos_token_id", ""},
    {"tokenizer.ggml.eot_token_id", ""},
    {"tokenizer.ggml.eom_token_id", ""},
    {"tokenizer.ggml.fim_pad_token_id", "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]"},
    {"tokenizer.ggml.fim_rep_token_id", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>"},
    {"tokenizer.ggml.fim_sep_token_id", "<|file_sep|> <|plamo:file_separator|>"},
};

typedef struct marker {
    const gguf_string *pieces;
    size_t piece_count, vocabulary;
    uint8_t *marks;
} marker;

/* -1 if no token has one of the texts. */
static double id_of(const marker *m, const char *texts) {
    for (size_t id = 0; *texts && id < m->piece_count; id++)
        if (gguf_text_is_any(m->pieces[id], texts)) return (double)id;
    return -1;
}

static bool has(const marker *m, const char *texts) { return id_of(m, texts) >= 0; }

static void set_mark(const marker *m, double id, uint8_t mark, bool on) {
    if (!(id >= 0 && id < (double)m->vocabulary)) return;
    m->marks[(size_t)id] = (uint8_t)((m->marks[(size_t)id] & ~mark) | (on ? mark : 0));
}

static void mark_endings(const gguf_metadata *metadata, const marker *m) {
    for (size_t id = 0; id < m->piece_count; id++)
        set_mark(m, (double)id, TOKEN_ENDS_TEXT, gguf_text_is_any(m->pieces[id], ending_texts));
    for (size_t i = 0; i < sizeof ending_keys / sizeof ending_keys[0]; i++) {
        const gguf_entry *entry = gguf_find(metadata, ending_keys[i].key);
        const double id = entry ? gguf_number_at(entry, 0, -1) : id_of(m, ending_keys[i].texts);
        set_mark(m, id, TOKEN_ENDS_TEXT, true);
    }
    const gguf_string spelling = gguf_text(metadata, "tokenizer.ggml.model");
    if (!gguf_find(metadata, ending_keys[0].key) && gguf_text_is_any(spelling, "llama gpt2"))
        set_mark(m, gguf_text_is(spelling, "llama") ? 2 : 11, TOKEN_ENDS_TEXT, true);

    /* In these vocabularies, one of the usual endings is a part of a turn, or plain text. */
    if (has(m, "<|call|> <|calls|>") && has(m, "<|return|> <|flush|>"))
        set_mark(m, id_of(m, "<|end|>"), TOKEN_ENDS_TEXT, false);
    if (has(m, "<|tool_response> <|plamo:eos|>"))
        set_mark(m, id_of(m, "</s>"), TOKEN_ENDS_TEXT, false);
}

uint8_t *mark_tokens(const gguf_metadata *metadata, size_t vocabulary) {
    size_t count = 0;
    gguf_string *pieces = gguf_strings(metadata, "tokenizer.ggml.tokens", &count); /* optional */
    const marker m = {pieces, pieces ? count : 0, vocabulary, allocate_or_refuse(vocabulary, 1)};
    const gguf_entry *suppressed = gguf_find(metadata, "tokenizer.ggml.suppress_tokens");
    if (m.marks) mark_endings(metadata, &m);
    for (size_t i = 0; m.marks && suppressed && i < suppressed->count; i++)
        set_mark(&m, gguf_number_at(suppressed, i, -1), TOKEN_IS_SUPPRESSED, true);
    free(pieces);
    return m.marks;
}
