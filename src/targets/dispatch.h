/* The instruction set in use, and each one's kernels. */
#ifndef SWIGLU_TARGETS_DISPATCH_H
#define SWIGLU_TARGETS_DISPATCH_H

#include <stdatomic.h>

#include "kernels/table.h"
#include "targets/tuning.h"

/* An instruction set's table of products, with those of its extensions stacked on it. */
typedef struct table_stack {
    const product_table *top;
    const struct table_stack *below;
} table_stack;

typedef struct isa {
    const char *name;
    unsigned features;
    unsigned tuning_row;
    const kernels *kernels;
    const table_stack *tables;
    const char *name_without_amx; /* for a level that has it, and finds it unusable */
} isa;

/* Null until the first call has chosen. Threads that race to do so all choose the same constant. */
extern const isa *_Atomic swiglu_chosen_isa;
const isa *swiglu_choose_isa(void);

static inline const isa *swiglu_active_isa(void) {
    const isa *level = atomic_load_explicit(&swiglu_chosen_isa, memory_order_relaxed);
    return level ? level : swiglu_choose_isa();
}

static inline const kernels *active_kernels(void) { return swiglu_active_isa()->kernels; }

static inline const type_kernels *kernels_for(const format *f) {
    return &active_kernels()->types[f->index];
}

/* Each of these is from the highest table that has it. The first is null if none does. */

static inline const products *products_of(kernel_family family, const format *f) {
    for (const table_stack *s = swiglu_active_isa()->tables; s; s = s->below)
        if (s->top->by[family] && s->top->by[family][f->index].are_built)
            return &s->top->by[family][f->index];
    return NULL;
}

static inline decode_fn *decoder_for(const format *f) {
    for (const table_stack *s = swiglu_active_isa()->tables; s; s = s->below)
        if (s->top->decoders && s->top->decoders[f->index]) return s->top->decoders[f->index];
    return kernels_for(f)->decode;
}

static inline const int8_inputs *active_int8_inputs(void) {
    const table_stack *s = swiglu_active_isa()->tables;
    while (!s->top->int8) s = s->below;
    return s->top->int8;
}

/* These two are for a level that has BY_AMX's products. */

static inline widen_to_bf16_fn *active_bf16_widener(void) {
    const table_stack *s = swiglu_active_isa()->tables;
    while (!s->top->widen_to_bf16) s = s->below;
    return s->top->widen_to_bf16;
}

static inline const amx_unit *active_amx_unit(void) {
    const table_stack *s = swiglu_active_isa()->tables;
    while (!s->top->amx) s = s->below;
    return s->top->amx;
}

/* The first call asks the OS for AMX, which changes the whole process, and tries one product. So it
 * is made only when a run is about to use it. */
bool swiglu_amx_works(void);

typedef enum amx_verdict { AMX_UNTRIED, AMX_WORKS, AMX_UNUSABLE } amx_verdict;
extern _Atomic amx_verdict swiglu_amx_verdict;

static inline const char *active_isa_name(void) {
    const isa *level = swiglu_active_isa();
    const bool fell_back = level->name_without_amx && swiglu_amx_verdict == AMX_UNUSABLE;
    return fell_back ? level->name_without_amx : level->name;
}

/* As for the instruction set. */
extern const tuning *_Atomic swiglu_chosen_tuning;
const tuning *swiglu_choose_tuning(void);
bool swiglu_cpu_is_amd(void);

static inline const tuning *active_tuning(void) {
    const tuning *row = atomic_load_explicit(&swiglu_chosen_tuning, memory_order_relaxed);
    return row ? row : swiglu_choose_tuning();
}

extern const kernels swiglu_portable_kernels, swiglu_avx2_kernels, swiglu_avx512_kernels,
    swiglu_neon_kernels;
extern const product_table swiglu_portable_products, swiglu_avx2_products,
    swiglu_avx2_vnni_products, swiglu_avx512_products, swiglu_avx512_vnni_products,
    swiglu_avx512_vbmi_products, swiglu_avx512_bf16_products, swiglu_avx512_bf16_strips,
    swiglu_amx_products, swiglu_neon_products, swiglu_neon_dot_products, swiglu_neon_i8mm_products;

#endif
