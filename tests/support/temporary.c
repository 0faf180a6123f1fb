#include "temporary.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct block {
    struct block *next;
    max_align_t contents[];
} block;

static block *temporaries;

void *temporary(size_t bytes) {
    block *added = calloc(1, sizeof *added + bytes);
    if (!added) {
        fprintf(stderr, "out of memory: %zu bytes were refused\n", bytes);
        exit(1);
    }
    added->next = temporaries;
    temporaries = added;
    return added->contents;
}

void release_temporaries(void) {
    while (temporaries) {
        block *next = temporaries->next;
        free(temporaries);
        temporaries = next;
    }
}
