#include "infer/expert_grads.h"

/* Comparing every two arrays of hundreds of experts would take longer than a short batch does. So
 * the gradients of so many experts at a time are sorted by address, and all arrays are looked up.
 */
enum { SORTED_EXPERTS = 64 };

typedef struct gradient_span {
    uintptr_t begin, end;
    size_t expert;
} gradient_span;

typedef struct grads_check {
    const swiglu_experts_grads *grads;
    array_list *arrays;
    size_t first; /* of the experts whose gradients are sorted */
    size_t count; /* of the spans, which never overlap */
    bool inserts; /* the pass under way adds to them */
    gradient_span spans[SORTED_EXPERTS * ARRAYS_OF_ADAPTERS / 2];
} grads_check;

static swiglu_status check_own_grads(void *arg, layer_job *work) {
    const grads_check *check = arg;
    const swiglu_layer_grads own = grads_of_expert(check->grads, work->expert);
    const size_t listed = check->arrays->count;
    TRY(swiglu_check_adapter_arrays(work, &own, check->arrays));
    TRY(swiglu_check_layer_apart(work->layer, check->arrays));
    check->arrays->count = listed;
    return SWIGLU_OK;
}

static size_t first_span_ending_after(const grads_check *check, uintptr_t address) {
    size_t low = 0;
    for (size_t high = check->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (check->spans[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* An expert's arrays are known to be apart from its own gradients. */
static swiglu_status check_grads_of_others(void *arg, layer_job *work) {
    grads_check *check = arg;
    if (check->inserts && work->expert - check->first >= SORTED_EXPERTS) return SWIGLU_OK;
    const swiglu_layer_grads own = grads_of_expert(check->grads, work->expert);
    array_list arrays;
    arrays.count = 0;
    TRY(swiglu_check_adapter_arrays(work, &own, &arrays));
    for (const array *a = arrays.items; a < arrays.items + arrays.count; a++) {
        const uintptr_t begin = (uintptr_t)a->data;
        const uintptr_t end = begin + a->width * sizeof(float);
        gradient_span *next = check->spans + first_span_ending_after(check, begin);
        const size_t later = (size_t)(check->spans + check->count - next);
        if (later && next->begin < end && next->expert != work->expert)
            return FAIL(SWIGLU_ERROR_OVERLAP,
                        "%s (%zu bytes at %p) overlaps a gradient of expert %zu", a->name,
                        (size_t)(end - begin), a->data, next->expert);
        if (!check->inserts || !(a->use & WRITTEN)) continue;
        memmove(next + 1, next, later * sizeof *next);
        *next = (gradient_span){.begin = begin, .end = end, .expert = work->expert};
        check->count++;
    }
    return SWIGLU_OK;
}

static swiglu_status check_grads_of_null_layers(const swiglu_experts *experts,
                                                const swiglu_experts_grads *grads) {
    for (size_t i = 0; i < experts->count; i++) {
        const swiglu_layer_grads g = grads_of_expert(grads, i);
        if (!experts->layers[i] &&
            (g.gate.a || g.gate.b || g.up.a || g.up.b || g.down.a || g.down.b))
            return BAD_ARGUMENT(
                "grads has an array for expert %zu, but experts.layers[%zu] is null", i, i);
    }
    return SWIGLU_OK;
}

/* Not inlined, so that the spans leave the stack before the work begins. */
__attribute__((noinline)) swiglu_status swiglu_check_expert_grads(const swiglu_experts *experts,
                                                                  const swiglu_experts_grads *grads,
                                                                  array_list *arrays) {
    if (!wants_adapter_gradients(grads)) return SWIGLU_OK;
    static const char *const names[ROLES] = {"grads.gate", "grads.up", "grads.down"};
    const swiglu_adapter_grads *const lists[ROLES] = {grads->gate, grads->up, grads->down};
    for (role which = GATE; which < ROLES; which++) {
        if (lists[which] && !experts->adapters)
            return BAD_ARGUMENT("%s is set, but experts.adapters is null", names[which]);
        TRY(swiglu_check_array(arrays, (array){names[which], lists[which], 1, experts->count, 0,
                                               sizeof(swiglu_adapter_grads), OPTIONAL}));
    }
    TRY(check_grads_of_null_layers(experts, grads));
    grads_check check = {.grads = grads, .arrays = arrays};
    TRY(swiglu_visit_all_experts(experts, check_own_grads, &check));
    for (; check.first < experts->count; check.first += SORTED_EXPERTS) {
        check.count = 0;
        check.inserts = true;
        TRY(swiglu_visit_all_experts(experts, check_grads_of_others, &check));
        check.inserts = false;
        TRY(swiglu_visit_all_experts(experts, check_grads_of_others, &check));
    }
    return SWIGLU_OK;
}

typedef struct clearing {
    const swiglu_experts *experts;
    const swiglu_experts_grads *grads;
} clearing;

static void clear_grads_of_experts(void *arg, size_t begin, size_t end) {
    const clearing *job = arg;
    for (size_t i = begin; i < end; i++) {
        job_adapters adapters;
        layer_job work = {.layer = job->experts->layers[i]};
        if (!work.layer) continue;
        const swiglu_layer_grads own = grads_of_expert(job->grads, i);
        (void)swiglu_give_adapters(&job->experts->adapters[i], &adapters, &work);
        swiglu_clear_adapter_gradients(&work, &own);
    }
}

void swiglu_clear_expert_grads(const swiglu_experts *experts, const swiglu_experts_grads *grads,
                               const team *workers) {
    if (!wants_adapter_gradients(grads)) return;
    swiglu_run_ranges(workers, experts->count, 1, clear_grads_of_experts,
                      &(clearing){.experts = experts, .grads = grads});
}
