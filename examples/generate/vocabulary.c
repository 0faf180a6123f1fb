#include "vocabulary.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NORMAL = 1, CONTROL = 3, USER_DEFINED = 4, BYTE = 6 }; /* GGUF's token types */

bool vocabulary_load(const gguf_metadata *metadata, vocabulary *words) {
    *words = (vocabulary){
        .kinds = gguf_find(metadata, "tokenizer.ggml.token_type"),
        .byte_level = gguf_text_is(gguf_text(metadata, "tokenizer.ggml.model"), "gpt2"),
    };
    words->pieces = gguf_strings(metadata, "tokenizer.ggml.tokens", &words->count);
    return words->pieces != NULL;
}

/* A space is U+2581, and the tokenizer put one before the first word. */
static void print_sentencepiece(gguf_string piece, bool started) {
    static const char space[] = "\xe2\x96\x81";
    for (size_t i = 0; i < piece.length; i++) {
        if (piece.length - i >= 3 && memcmp(piece.text + i, space, 3) == 0) {
            if (started || i > 0) putchar(' ');
            i += 2;
        } else {
            putchar(piece.text[i]);
        }
    }
}

/* Each character stands for a byte. The 68 bytes that Latin-1 cannot show, 0-32, 127-160 and 173,
 * are the characters from U+0100 on. */
static void print_byte_level(gguf_string piece) {
    const unsigned char *text = (const unsigned char *)piece.text;
    for (size_t i = 0; i < piece.length; i++) {
        int code = text[i];
        if (code >= 0xC0 && i + 1 < piece.length) code = ((code & 0x1F) << 6) | (text[++i] & 0x3F);
        const int moved = code - 0x100;
        if (moved >= 0) code = moved <= 32 ? moved : moved - 33 + 127;
        putchar(moved == 67 ? 173 : code);
    }
}

void vocabulary_print(vocabulary *words, size_t id) {
    const double kind = gguf_number_at(words->kinds, id, NORMAL);
    if (id >= words->count || kind == CONTROL) return;
    const gguf_string piece = words->pieces[id];
    if (kind == BYTE && piece.length == strlen("<0x0A>"))
        putchar((int)strtol((char[]){piece.text[3], piece.text[4], 0}, NULL, 16));
    else if (!words->byte_level)
        print_sentencepiece(piece, words->started);
    else if (kind == USER_DEFINED)
        printf("%.*s", (int)piece.length, piece.text);
    else
        print_byte_level(piece);
    words->started = true;
}
