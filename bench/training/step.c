#include "training/step.h"

#include "blas.h"
#include "support.h"
#include "synthetic.h"

#include <stdlib.h>
#include <string.h>

const struct recipe training_recipes[] = {
    {.name = "blas", .backward = true, .gemm = SWIGLU_GEMM_BLAS},
    {.name = "blas-recompute", .backward = true, .gemm = SWIGLU_GEMM_BLAS, .recompute = true},
    {.name = "blas-products", .backward = true, .gemm = SWIGLU_GEMM_BLAS, .part = PRODUCTS_ONLY},
    {.name = "builtin", .backward = true, .gemm = SWIGLU_GEMM_BUILTIN},
    {.name = "builtin-recompute", .backward = true, .gemm = SWIGLU_GEMM_BUILTIN, .recompute = true},
    {.name = "builtin-mixed",
     .backward = true,
     .gemm = SWIGLU_GEMM_BUILTIN,
     .mixed_precision = true},
    {0}};

bool is_available(const struct recipe *recipe) {
    return HAS_BLAS || recipe->gemm != SWIGLU_GEMM_BLAS;
}

static void fill_matrix(float *values, size_t rows, size_t columns, uint64_t seed) {
    swiglu_matrix matrix = synthetic_matrix(SWIGLU_F32, rows, columns, seed);
    memcpy(values, matrix.data, rows * columns * sizeof *values);
    free_matrix(&matrix);
}

struct problem *new_problem(size_t d_model, size_t d_hidden, size_t most_tokens,
                            size_t rotate_bytes) {
    size_t matrix = d_model * d_hidden, bytes = 3 * matrix * sizeof(float);
    size_t copies = copies_to_rotate(rotate_bytes, bytes);
    struct problem *made = allocate(1, sizeof *made);
    *made = (struct problem){.weights = allocate_resident(copies, bytes),
                             .grads = allocate_resident(copies, bytes),
                             .x = synthetic_tokens(most_tokens, d_model, 4),
                             .dy = synthetic_tokens(most_tokens, d_model, 5),
                             .y = allocate_resident(most_tokens * d_model, sizeof(float)),
                             .dx = allocate_resident(most_tokens * d_model, sizeof(float)),
                             .d_model = d_model,
                             .d_hidden = d_hidden,
                             .parameters = 3 * matrix,
                             .copies = copies};
    fill_matrix(made->weights, 2 * d_hidden, d_model, 1);
    fill_matrix(made->weights + 2 * matrix, d_model, d_hidden, 2);
    replicate(made->weights, bytes, copies);
    return made;
}

void free_problem(struct problem *problem) {
    void *arrays[] = {problem->weights,     problem->grads,       problem->x,
                      problem->y,           problem->dy,          problem->dx,
                      problem->expected[0], problem->expected[1], problem};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
}

static swiglu_config config_of(const struct problem *problem, const struct recipe *recipe) {
    swiglu_config config = {
        .d_model = problem->d_model, .d_hidden = problem->d_hidden, .gemm = recipe->gemm};
    if (recipe->gelu) {
        config.d_hidden = problem->d_hidden * 3 / 2;
        config.form = SWIGLU_PLAIN;
        config.activation.function = SWIGLU_GELU_TANH;
    }
    return config;
}

static void give_layer_memory(struct step *step, void *(*allocator)(size_t count, size_t size)) {
    swiglu_batch *batch = &step->batch;
    if (step->recipe.backward && !step->recipe.recompute) {
        require(swiglu_saved_bytes(&step->config, batch->tokens, &batch->saved_bytes));
        batch->saved = allocator(batch->saved_bytes, 1);
    }
    size_t bytes = 0;
    require(step->recipe.backward ? swiglu_backward_workspace_bytes(&step->config, batch, &bytes)
                                  : swiglu_forward_workspace_bytes(&step->config, batch, &bytes));
    batch->workspace = allocator(bytes, 1);
    batch->workspace_bytes = bytes;
}

struct step *new_step(struct problem *problem, const struct recipe *recipe, size_t tokens,
                      int threads, void *(*allocator)(size_t count, size_t size)) {
    struct step *made = allocate(1, sizeof *made);
    *made = (struct step){.recipe = *recipe,
                          .problem = problem,
                          .config = config_of(problem, recipe),
                          .batch = {.tokens = tokens,
                                    .x = problem->x,
                                    .y = problem->y,
                                    .threads = recipe->threads ? recipe->threads : threads,
                                    .monitor = recipe->monitor ? &made->monitor : NULL,
                                    .mixed_precision = recipe->mixed_precision}};
    if (recipe->part == WHOLE_LAYER)
        give_layer_memory(made, allocator ? allocator : allocate_resident);
    else /* gate, up and, for the gating pass, hidden */
        made->batch.workspace = synthetic_tokens(3 * tokens, problem->d_hidden, 6);
    return made;
}

void free_step(struct step *step) {
    free(step->batch.saved);
    free(step->batch.workspace);
    free(step);
}

struct matrices step_matrices(const struct step *step, float *parameters) {
    size_t size = step->config.d_model * step->config.d_hidden;
    if (step->recipe.gelu) return (struct matrices){.up = parameters, .down = parameters + size};
    return (struct matrices){
        .gate = parameters, .up = parameters + size, .down = parameters + 2 * size};
}

static void run_separate(const struct step *step, struct matrices values, struct matrices grads) {
    swiglu_weights weights = {.gate = values.gate, .up = values.up, .down = values.down};
    const struct backward_build *earlier = step->recipe.earlier;
    require((earlier ? earlier->forward : swiglu_forward)(&step->config, &weights, &step->batch));
    if (!step->recipe.backward) return;
    require((earlier ? earlier->backward : swiglu_backward)(&step->config, &weights, &step->batch,
                                                            &(swiglu_grads){.dy = step->problem->dy,
                                                                            .dx = step->problem->dx,
                                                                            .gate = grads.gate,
                                                                            .up = grads.up,
                                                                            .down = grads.down}));
}

static void run_fused(const struct step *step, struct matrices values, struct matrices grads) {
    swiglu_fused_weights weights = {.gate_up = values.gate, .down = values.down};
    require(swiglu_fused_forward(&step->config, &weights, &step->batch));
    if (!step->recipe.backward) return;
    require(swiglu_fused_backward(&step->config, &weights, &step->batch,
                                  &(swiglu_fused_grads){.dy = step->problem->dy,
                                                        .dx = step->problem->dx,
                                                        .gate_up = grads.gate,
                                                        .down = grads.down}));
}

/* `gate` and `up` stand in for the hidden values and for the gradients too. */
static void run_products(const struct step *step, struct matrices values, struct matrices grads) {
    const struct problem *problem = step->problem;
    size_t tokens = step->batch.tokens, d_model = problem->d_model, d_hidden = problem->d_hidden;
    float *gate = step->batch.workspace, *up = gate + tokens * d_hidden;
    blas_multiply("NT", tokens, d_hidden, d_model, problem->x, values.gate, 0, gate);
    blas_multiply("NT", tokens, d_hidden, d_model, problem->x, values.up, 0, up);
    blas_multiply("NT", tokens, d_model, d_hidden, gate, values.down, 0, problem->y);
    if (!step->recipe.backward) return;
    blas_multiply("TN", d_model, d_hidden, tokens, problem->dy, gate, 0, grads.down);
    blas_multiply("NN", tokens, d_hidden, d_model, problem->dy, values.down, 0, gate);
    blas_multiply("TN", d_hidden, d_model, tokens, gate, problem->x, 0, grads.gate);
    blas_multiply("TN", d_hidden, d_model, tokens, up, problem->x, 0, grads.up);
    blas_multiply("NN", tokens, d_model, d_hidden, gate, values.gate, 0, problem->dx);
    blas_multiply("NN", tokens, d_model, d_hidden, up, values.up, 1, problem->dx);
}

static void run_gating(const struct step *step) {
    size_t size = step->batch.tokens * step->config.d_hidden;
    float *gate = step->batch.workspace;
    require(
        swiglu_gate(&step->config.activation, &(swiglu_gating){.tokens = step->batch.tokens,
                                                               .width = step->config.d_hidden,
                                                               .gate = gate,
                                                               .up = gate + size,
                                                               .hidden = gate + 2 * size,
                                                               .threads = step->batch.threads}));
}

void run_step(void *arg) {
    const struct step *step = arg;
    if (step->recipe.part == GATING_ONLY) {
        run_gating(step);
        return;
    }
    struct problem *problem = step->problem;
    size_t start = problem->turn++ % problem->copies * problem->parameters;
    struct matrices values = step_matrices(step, problem->weights + start);
    struct matrices grads = step_matrices(step, problem->grads + start);
    if (step->recipe.part == PRODUCTS_ONLY)
        run_products(step, values, grads);
    else if (step->recipe.fused)
        run_fused(step, values, grads);
    else
        run_separate(step, values, grads);
}
