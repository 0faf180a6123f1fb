/* The text to learn. Its last tenth is held out. */
#ifndef TRAIN_TEXT_H
#define TRAIN_TEXT_H

#include "model.h"

typedef struct text {
    uint8_t *bytes;
    size_t training_length, held_out_length;
} text;

text text_read(const char *path);

/* Advances the random state. */
void text_sample(const text *corpus, uint64_t *random, size_t count, window *windows);

/* Windows first to first + count - 1, of `total` that are spread evenly over the held-out part. */
void text_held_out(const text *corpus, size_t first, size_t count, size_t total, window *windows);

#endif
