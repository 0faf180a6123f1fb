/* Ids to text. The other direction would need a tokenizer, which this example leaves out. */
#ifndef GENERATE_VOCABULARY_H
#define GENERATE_VOCABULARY_H

#include "gguf.h"

typedef struct vocabulary {
    gguf_string *pieces; /* the caller frees it */
    size_t count;
    const gguf_entry *kinds;
    bool byte_level; /* GPT-2's spelling, rather than SentencePiece's */
    bool started;    /* some text has been printed */
} vocabulary;

bool vocabulary_load(const gguf_metadata *metadata, vocabulary *words);

/* Prints to stdout. A control token has no text. */
void vocabulary_print(vocabulary *words, size_t id);

#endif
