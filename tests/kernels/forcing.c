#include "forcing.h"

#include <stdlib.h>

#include "gemm/plan.h"

static forced_plan forced;
static bool took_a_panel;

static bool was_run[TYPE_COUNT][KERNEL_FAMILIES][KERNEL_COUNT];
static bool was_run_without_vbmi[TYPE_COUNT][KERNEL_FAMILIES][KERNEL_COUNT];

static const isa *whole_isa(void) {
    static const isa *level;
    return level ? level : (level = swiglu_active_isa());
}

/* The tables under the one that has decoders of its own, or null. */
static const table_stack *tables_without_vbmi(void) {
    const table_stack *s = whole_isa()->tables;
    while (s && !s->top->decoders) s = s->below;
    return s ? s->below : NULL;
}

size_t kernel_count(void) { return KERNEL_COUNT; }
const char *kernel_name(size_t kernel) { return swiglu_kernels[kernel].name; }
bool adds_in_its_own_order(size_t kernel) { return swiglu_kernels[kernel].source == FROM_ROWS; }

/* The linker sends the library's products here. */
void force_panel(const panel_product *, panel_scratch *) __asm__("__wrap_swiglu_multiply_panel");
void force_panel(const panel_product *product, panel_scratch *scratch) {
    const operand *matrix = product->weights.matrix;
    const product_plan plan = {(kernel_id)forced.kernel, forced.by_strips ? STRIP : PANEL,
                               forced.prefetches ? 2 * STRIP : 0,
                               product->tokens % 2 ? INTO_L2 : INTO_L1, product->tokens > 2};
    panel_product step = *product;
    step.weights.rows = min_size(step.weights.rows, plan.height);
    if (!swiglu_kernel_takes(plan.kernel, &step)) {
        step = *product;
        step.needs_packed_bits = true;
        swiglu_multiply_by_plan(swiglu_choose_plan(&step, active_tuning()), &step, scratch);
        return;
    }
    swiglu_multiply_by_plan(plan, product, scratch);
    took_a_panel = true;
    const size_t type = matrix->format.index, family = product->in.arithmetic->family;
    if (swiglu_active_isa() == whole_isa())
        was_run[type][family][plan.kernel] = true;
    else
        was_run_without_vbmi[type][family][plan.kernel] = true;
}

bool run_forced(forced_plan plan, const swiglu_linear *linear, const swiglu_batch *batch) {
    forced = plan;
    took_a_panel = false;
    if (swiglu_linear_run(linear, batch) != SWIGLU_OK) abort();
    return took_a_panel;
}

bool switch_codebook_kernels(swiglu_type type, bool on) {
    static isa without;
    without = *whole_isa();
    without.tables = tables_without_vbmi();
    const bool has_own = without.tables && has_small_codebook(swiglu_find_format(type));
    swiglu_chosen_isa = on || !has_own ? whole_isa() : &without;
    return has_own;
}

/* Each of these has a single kernel, which test_mixed_precision.c holds to its definition. */
static bool needs_mixed_precision(kernel_family family, const format *f) {
    return family == BY_AMX || family == BY_TURNED_INT8 ||
           (family == BY_BF16_PAIRS && f->type != SWIGLU_BF16);
}

static const char *first_not_run(const format *f, bool ran[KERNEL_FAMILIES][KERNEL_COUNT]) {
    for (kernel_family family = 0; family < KERNEL_FAMILIES; family++) {
        const products *built = needs_mixed_precision(family, f) ? NULL : products_of(family, f);
        for (size_t kernel = 0; built && kernel < KERNEL_COUNT; kernel++)
            if (built->of[kernel] && !ran[family][kernel]) return kernel_name(kernel);
    }
    return NULL;
}

const char *kernel_never_run(swiglu_type type) {
    const format *f = swiglu_find_format(type);
    const char *missed = switch_codebook_kernels(type, false)
                             ? first_not_run(f, was_run_without_vbmi[f->index])
                             : NULL;
    switch_codebook_kernels(type, true);
    return missed ? missed : first_not_run(f, was_run[f->index]);
}
