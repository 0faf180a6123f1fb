/* Causal attention as llama.cpp asks for it: on a cache whose rows hold every head, with a mask. */
#ifndef BENCH_ATTENTION_H
#define BENCH_ATTENTION_H

#include <swiglu.h>

struct attention_job {
    swiglu_attention attention; /* of the first copy of the cache. Its f16 mask has spare rows */
    size_t copy_bytes;          /* from a copy's keys or values to the next copy's */
    size_t tokens;
    float *x, *y;
    int threads;
};

enum { MASK_ROW_MULTIPLE = 64 };

struct attention_calls {
    void *(*prepare)(const struct attention_job *job); /* null if it cannot run that */
    void (*run)(void *state, size_t copy);
    void (*release)(void *state);
};

#endif
