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

/* Null if the experts have none. */
static inline const swiglu_adapters *adapters_of_expert(const swiglu_experts *experts,
                                                        size_t expert) {
    return experts->adapters ? &experts->adapters[expert] : NULL;
}

/* The slots that a call reads an expert for. Backward may want the gradients of weights of 0. */
typedef enum slot_filter { ADDING_SLOTS, NAMING_SLOTS } slot_filter;

static inline bool slot_counts(const swiglu_experts *experts, size_t slot, slot_filter filter) {
    return filter == NAMING_SLOTS ? experts->chosen[slot] != NO_EXPERT : slot_adds(experts, slot);
}

typedef struct routing_memory {
    uint32_t *order, *spare; /* each [slots] */
    float *weights;          /* [slots] */
    size_t *rooms;           /* for each job: the tokens that its inputs have room for */
} routing_memory;

/* An expert takes a token once, however often the token names it. */
static inline size_t most_routed_tokens(const swiglu_experts *experts, size_t tokens) {
    return tokens * min_size(experts->per_token, experts->count);
}

/* Room for any routing of that many tokens, and for the tile's jobs. */
routing_memory swiglu_take_routing_memory(arena *space, const swiglu_experts *experts,
                                          size_t tokens, slot_filter filter, token_tile *t);

/* Leaves the tile's jobs in ascending order of expert, as yet without inputs. With NAMING_SLOTS,
 * the tokens that give an expert a weight of 0 are a job of their own, whose `weights` is null. */
void swiglu_sort_by_expert(const swiglu_experts *experts, slot_filter filter, routing_memory memory,
                           token_tile *t);

#endif
