#include "training/heat.h"

#include "blas.h"
#include "support.h"

bool run_heat(const struct options *options, struct problem *problem, size_t tokens,
              const struct recipe *recipes, size_t count, struct heat *heat) {
    report_progress("timing %zu tokens", tokens);
    *heat = (struct heat){.count = count};
    bool all_right = true;
    for (size_t i = 0; i < count; i++) {
        const struct recipe *recipe = &recipes[i];
        heat->steps[i] = new_step(problem, recipe, tokens, options->threads, NULL);
        bool uses_blas = recipe->gemm != SWIGLU_GEMM_BUILTIN && recipe->part != GATING_ONLY;
        heat->timed[i] = (struct racer){.run = run_step,
                                        .state = heat->steps[i],
                                        .leaves_spinners = uses_blas && blas_has_own_pool()};
        if (recipe->part != WHOLE_LAYER) continue;
        heat->errors[i] = step_error(heat->steps[i]);
        all_right &= check_error(recipe->name, heat->errors[i],
                                 recipe->mixed_precision ? ROUNDED_TOLERANCE : F32_TOLERANCE);
    }
    if (all_right) heat->ceilings = race_with_ceilings(options, heat->timed, count);
    return all_right;
}

void free_heat(const struct heat *heat) {
    for (size_t i = 0; i < heat->count; i++) free_step(heat->steps[i]);
}

/* Recomputing is not useful work, so it is not counted. Backward has the gradients to write. */
static struct work work_of(const struct step *step, const swiglu_counts *counts) {
    double bytes = (double)(counts->parameters * sizeof(float));
    if (!step->recipe.backward)
        return (struct work){.bytes = bytes, .operations = (double)counts->forward_flops};
    return (struct work){.bytes = 2 * bytes,
                         .operations = (double)(counts->forward_flops + counts->backward_flops)};
}

json_object *heat_row(const struct heat *heat, size_t index) {
    const struct step *step = heat->steps[index];
    const swiglu_batch *batch = &step->batch;
    swiglu_counts counts;
    require(swiglu_count(&step->config, batch->tokens, &counts));
    json_object *row = new_row(step->recipe.name, &step->config, batch->tokens, batch->threads);
    put_text(row, "pass", step->recipe.backward ? "forward+backward" : "forward");
    put_number(row, "parameters", (double)counts.parameters);
    add_timing(row, &heat->timed[index]);
    if (step->recipe.part == GATING_ONLY) return row;
    add_rates(row, &heat->timed[index], batch->tokens, work_of(step, &counts), heat->ceilings);
    if (step->recipe.part == PRODUCTS_ONLY) return row;
    add_memory(row, batch);
    put_number(row, "error", heat->errors[index]);
    return row;
}
