#include "infer/routing.h"

#include "base/fp_mode.h"

routing_memory swiglu_take_routing_memory(arena *space, const swiglu_experts *experts,
                                          size_t tokens, slot_filter filter, token_tile *t) {
    const size_t slots = tokens * experts->per_token;
    const size_t jobs =
        min_size(slots, saturating_product(experts->count, filter == NAMING_SLOTS ? 2 : 1));
    routing_memory memory;
    t->jobs = take(space, jobs * sizeof *t->jobs);
    memory.order = take(space, slots * sizeof *memory.order);
    memory.spare = take(space, slots * sizeof *memory.spare);
    memory.weights = take(space, slots * sizeof *memory.weights);
    memory.rooms = take(space, jobs * sizeof *memory.rooms);
    return memory;
}

/* Lists the slots that name an expert in memory->order, by expert and then by slot, and counts
 * them. It is a radix sort, which needs no table of all experts. */
static size_t sort_slots(const int32_t *chosen, size_t slots, routing_memory *memory) {
    enum { DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };
    size_t count = 0;
    uint32_t used_bits = 0;
    for (uint32_t slot = 0; slot < slots; slot++) {
        if (chosen[slot] == NO_EXPERT) continue;
        memory->order[count++] = slot;
        used_bits |= (uint32_t)chosen[slot];
    }
    for (unsigned shift = 0; used_bits; shift += DIGIT_BITS, used_bits >>= DIGIT_BITS) {
        uint32_t *from = memory->order;
        uint32_t starts[DIGITS + 1] = {0};
        for (size_t i = 0; i < count; i++) starts[(chosen[from[i]] >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            memory->spare[starts[(chosen[from[i]] >> shift) % DIGITS]++] = from[i];
        memory->order = memory->spare;
        memory->spare = from;
    }
    return count;
}

/* Lists the tokens of one expert's slots that add, or of those that do not. Each is listed once,
 * with the sum of its weights. */
static size_t list_tokens(const swiglu_experts *experts, const uint32_t *slots, size_t count,
                          bool adding, uint32_t *places, float *weights) {
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) {
        if (slot_adds(experts, slots[i]) != adding) continue;
        const uint32_t place = slots[i] / (uint32_t)experts->per_token;
        if (tokens > 0 && places[tokens - 1] == place) {
            weights[tokens - 1] += experts->weights[slots[i]];
            continue;
        }
        places[tokens] = place;
        weights[tokens++] = experts->weights[slots[i]];
    }
    return tokens;
}

void swiglu_sort_by_expert(const swiglu_experts *experts, slot_filter filter, routing_memory memory,
                           token_tile *t) {
    swiglu_experts table = *experts;
    table.chosen += t->first * table.per_token;
    table.weights += t->first * table.per_token;
    const size_t count = sort_slots(table.chosen, t->tokens * table.per_token, &memory);
    const fp_mode callers = fp_enter(FP_FLUSH); /* for the sums of weights */
    t->job_count = 0;
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        const int32_t expert = table.chosen[memory.order[begin]];
        while (end < count && table.chosen[memory.order[end]] == expert) end++;
        for (size_t list = 0, listed = begin; list <= (filter == NAMING_SLOTS); list++) {
            uint32_t *places = memory.spare + listed;
            float *weights = memory.weights + listed;
            const size_t tokens =
                list_tokens(&table, memory.order + begin, end - begin, list == 0, places, weights);
            if (tokens == 0) continue;
            /* Borrowed matrices and mixed precision choose by an input's size. So a slot of weight
             * 0 keeps its room there, and changes no other token's bits. */
            memory.rooms[t->job_count] = min_size(end - begin, t->tokens);
            t->jobs[t->job_count++] = (layer_job){.layer = table.layers[expert],
                                                  .tokens = tokens,
                                                  .places = places,
                                                  .weights = list == 0 ? weights : NULL,
                                                  .expert = (size_t)expert};
            listed += tokens;
        }
    }
    fp_restore(callers);
}
