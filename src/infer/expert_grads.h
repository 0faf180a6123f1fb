/* The gradients of the experts' adapters, as the caller's arrays. */
#ifndef SWIGLU_INFER_EXPERT_GRADS_H
#define SWIGLU_INFER_EXPERT_GRADS_H

#include "infer/mixture.h"

static inline bool wants_adapter_gradients(const swiglu_experts_grads *grads) {
    return grads->gate || grads->up || grads->down;
}

/* Only the adapters' fields are set. */
static inline swiglu_layer_grads grads_of_expert(const swiglu_experts_grads *grads, size_t expert) {
    const swiglu_adapter_grads none = {0};
    return (swiglu_layer_grads){.gate = grads->gate ? grads->gate[expert] : none,
                                .up = grads->up ? grads->up[expert] : none,
                                .down = grads->down ? grads->down[expert] : none};
}

/* Checks those of every expert, chosen or not: against the list, the expert's own layer, all
 * adapters and each other. */
swiglu_status swiglu_check_expert_grads(const swiglu_experts *experts,
                                        const swiglu_experts_grads *grads, array_list *arrays);

void swiglu_clear_expert_grads(const swiglu_experts *experts, const swiglu_experts_grads *grads,
                               const team *workers);

#endif
