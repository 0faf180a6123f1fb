/* What scripts/versus_pytorch.py calls through ctypes, besides step.h and sample_f32_peak. */
#include "training/step.h"

#include "blas.h"

#include <string.h>

/* Null if this build lacks it. */
struct step *new_named_step(struct problem *problem, const char *name, size_t tokens, int threads);
size_t step_activation_bytes(const struct step *step);

struct step *new_named_step(struct problem *problem, const char *name, size_t tokens, int threads) {
    blas_use_threads(threads);
    for (const struct recipe *recipe = training_recipes; recipe->name; recipe++)
        if (!strcmp(recipe->name, name) && is_available(recipe))
            return new_step(problem, recipe, tokens, threads, NULL);
    return NULL;
}

size_t step_activation_bytes(const struct step *step) {
    return step->batch.saved_bytes + step->batch.workspace_bytes;
}
