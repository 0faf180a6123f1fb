/* The instruction set in use, and each one's kernels. */
#ifndef SWIGLU_TARGETS_DISPATCH_H
#define SWIGLU_TARGETS_DISPATCH_H

#include <stdatomic.h>

#include "kernels/table.h"
#include "targets/tuning.h"

/* CPU features that change only the narrow products share the other kernels. */
typedef struct isa {
    const char *name;
    unsigned features;
    unsigned tuning_row;
    const kernels *kernels;
    const int8_kernels *int8;
    const products *bf16;              /* without these, rounded inputs are kept as f32 */
    const codebook_kernels *codebooks; /* optional: [TYPE_COUNT] */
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

/* Null unless the instruction set has kernels of its own for that type's codebook. */
static inline const codebook_kernels *codebook_kernels_for(const format *f) {
    const codebook_kernels *all = swiglu_active_isa()->codebooks;
    return all && has_small_codebook(f) ? &all[f->index] : NULL;
}

static inline decode_fn *decoder_for(const format *f) {
    const codebook_kernels *faster = codebook_kernels_for(f);
    return faster ? faster->decode : kernels_for(f)->decode;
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
extern const int8_kernels swiglu_portable_int8, swiglu_avx2_int8, swiglu_avx2_vnni_int8,
    swiglu_avx512_int8, swiglu_avx512_vnni_int8, swiglu_neon_int8, swiglu_neon_dot_int8,
    swiglu_neon_i8mm_int8;
extern const products swiglu_avx512_bf16;
extern const codebook_kernels swiglu_avx512_vbmi[TYPE_COUNT];

#endif
