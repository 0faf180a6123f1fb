#include "forcing.h"

#include <stdlib.h>

#include "gemm/plan.h"

static forced_plan forced;
static bool took_a_panel;

/* For each type: the kernels for f32, int8 and bf16 inputs, and those for its codebook. */
enum { TABLES = 4 };
static bool was_run[TYPE_COUNT][TABLES][KERNEL_COUNT];

static const isa *whole_isa(void) {
    static const isa *level;
    return level ? level : (level = swiglu_active_isa());
}

static const products *table_of(size_t type, size_t table) {
    const isa *level = whole_isa();
    const products *all[TABLES] = {&level->kernels->types[type].by_f32, &level->int8->types[type],
                                   type == INDEX_BF16 ? level->bf16 : NULL,
                                   level->codebooks ? &level->codebooks[type].by_int8 : NULL};
    return all[table];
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
    const size_t type = matrix->format.index;
    for (size_t table = 0; table < TABLES; table++)
        was_run[type][table][plan.kernel] |= table_of(type, table) == products_for(matrix);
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
    without.codebooks = NULL;
    swiglu_chosen_isa = on ? whole_isa() : &without;
    return whole_isa()->codebooks && has_small_codebook(swiglu_find_format(type));
}

const char *kernel_never_run(swiglu_type type) {
    const size_t index = format_of(type).index;
    for (size_t table = 0; table < TABLES; table++)
        for (size_t kernel = 0; table_of(index, table) && kernel < KERNEL_COUNT; kernel++)
            if (table_of(index, table)->of[kernel] && !was_run[index][table][kernel])
                return kernel_name(kernel);
    return NULL;
}
