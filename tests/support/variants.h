/* The values that tests loop over. */
#ifndef TESTS_VARIANTS_H
#define TESTS_VARIANTS_H

#include "blocks.h"

/* The first PLAIN_ACTIVATIONS have no clamps, and so suit a plain layer. */
enum { PLAIN_ACTIVATIONS = 7, ACTIVATIONS = 13 };
extern const swiglu_activation activations[ACTIVATIONS];
extern const swiglu_activation gpt_oss;

static inline size_t activations_for(swiglu_form form) {
    return form == SWIGLU_PLAIN ? PLAIN_ACTIVATIONS : ACTIVATIONS;
}

/* The TYPES that this build supports, listed before main. The first FLOAT_TYPES are not quantised.
 */
extern swiglu_type types[KNOWN_TYPES];
extern size_t FLOAT_TYPES, TYPES;

bool is_supported(swiglu_type type);
const char *type_name(swiglu_type type);

static inline bool can_round(swiglu_type type) { return type == SWIGLU_BF16 || is_quantised(type); }

/* Whether mixed precision has AMX here, and whether it has that or a fast bf16 dot instruction. */
bool isa_has_amx(void);
bool isa_multiplies_bf16(void);

/* Borrowed, packed, and where the type allows, both again with bf16 or int8 activations. */
typedef struct layer_mode {
    bool pack, rounds;
} layer_mode;
static inline size_t modes_for(swiglu_type type) { return can_round(type) ? 4 : 2; }
static inline layer_mode mode_number(size_t i) { return (layer_mode){i & 1, i & 2}; }

/* Ours, and OpenBLAS where it is built in. */
#ifdef TESTS_HAVE_BLAS
enum { GEMMS = 2 };
#else
enum { GEMMS = 1 };
#endif
extern const swiglu_gemm gemms[2];

typedef enum threading {
    ONE_THREAD,
    DEFAULT_THREADS,
    THREE_THREADS,
    POOL_OF_FOUR,
    MANY_TASKS_IN_TURN, /* more than there is work for, run backwards on the calling thread */
    THREADINGS
} threading;

/* For any struct with the three thread fields. */
#define USE_THREADS(target, how)                                                                   \
    fill_thread_fields(how, &(target).threads, &(target).parallel_for, &(target).pool)
void fill_thread_fields(threading how, int *threads, swiglu_parallel_for *parallel_for,
                        void **pool);

#endif
