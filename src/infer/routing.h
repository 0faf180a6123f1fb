/* Turning a tile's routing table into one job for each expert that it uses. Nothing here takes time
 * or memory for an expert that is not named. */
#ifndef SWIGLU_INFER_ROUTING_H
#define SWIGLU_INFER_ROUTING_H

#include "infer/tile.h"

enum { NO_EXPERT = -1 };

/* A slot is one entry of `chosen` and `weights`. */
static inline bool slot_adds(const swiglu_experts *experts, size_t slot) {
    return experts->chosen[slot] != NO_EXPERT && is_set(experts->weights[slot]);
}

typedef struct routing_memory {
    uint32_t *order, *spare; /* each [slots] */
    float *weights;          /* [slots] */
    uint8_t *inputs;
} routing_memory;

/* Room for any routing of that many tokens, and for the tile's jobs. `input_bytes` is the most that
 * one token's inputs take in any of the experts. */
routing_memory swiglu_take_routing_memory(arena *space, const swiglu_experts *experts,
                                          size_t tokens, size_t input_bytes, token_tile *t);

/* Leaves the tile's jobs in ascending order of expert. */
void swiglu_sort_by_expert(const swiglu_experts *experts, routing_memory memory, token_tile *t);

#endif
