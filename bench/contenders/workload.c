#include "contenders/workload.h"

#include "reference.h"
#include "report.h"
#include "support.h"
#include "synthetic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t scales_per_row(const struct matrix_stack *stack) {
    return stack->first.scales ? stack->columns / stack->first.group_size : 0;
}

static struct matrix_stack measure(const swiglu_matrix *matrix, size_t rows, size_t columns) {
    if (!matrix->data) return (struct matrix_stack){0};
    if (matrix->transposed) die("only [out, in] matrices can be timed");
    size_t row_bytes = 0;
    require(swiglu_row_bytes(matrix->type, columns, &row_bytes));
    return (struct matrix_stack){
        .first = *matrix, .rows = rows, .columns = columns, .bytes = rows * row_bytes};
}

/* Points the stack at dense copies of what it pointed at. */
static void copy_stack(struct matrix_stack *stack, size_t experts, size_t copies) {
    size_t rows = experts * stack->rows, row_bytes = stack->bytes / stack->rows;
    size_t scale_bytes = scales_per_row(stack) * sizeof(float);
    char *data = allocate_resident(copies * rows, row_bytes);
    char *scales = scale_bytes ? allocate_resident(copies * rows, scale_bytes) : NULL;
    for (size_t row = 0; row < rows; row++) {
        swiglu_matrix source = matrix_from_row(&stack->first, row, stack->columns);
        memcpy(data + row * row_bytes, source.data, row_bytes);
        if (scales) memcpy(scales + row * scale_bytes, source.scales, scale_bytes);
    }
    replicate(data, rows * row_bytes, copies);
    if (scales) replicate(scales, rows * scale_bytes, copies);
    stack->first.data = data;
    stack->first.scales = (const float *)scales;
    stack->first.row_stride_bytes = stack->first.scales_stride = 0;
}

static bool holds_only_bf16(const struct matrix_stack *stack, size_t experts) {
    if (stack->first.type == SWIGLU_BF16) return true;
    float *values = allocate(stack->columns, sizeof *values);
    uint32_t all_bits = 0;
    for (size_t row = 0; row < experts * stack->rows && !(all_bits & 0xFFFF); row++) {
        swiglu_matrix view = matrix_from_row(&stack->first, row, stack->columns);
        view.scale = 0;
        require(swiglu_decode(&view, 1, stack->columns, values));
        for (size_t i = 0; i < stack->columns; i++) {
            uint32_t bits = 0;
            memcpy(&bits, &values[i], sizeof bits);
            all_bits |= bits;
        }
    }
    free(values);
    return !(all_bits & 0xFFFF);
}

static const char *kind_of_values(const struct workload *workload) {
    const char *kind = "quantised";
    for (int i = 0; i < MATRICES; i++) {
        const struct matrix_stack *stack = &workload->stacks[i];
        if (!stack->rows || is_quantised(stack->first.type)) continue;
        if (stack->first.type == SWIGLU_F8_E4M3) continue;
        if (!holds_only_bf16(stack, workload->experts)) return "full";
        kind = "bf16";
    }
    return kind;
}

struct workload new_workload(const struct options *options, const swiglu_config *config,
                             const swiglu_layer_desc *desc, size_t experts, size_t active) {
    struct workload workload = {
        .config = *config,
        .stacks = {[GATE] = measure(&desc->gate, config->d_hidden, config->d_model),
                   [UP] = measure(&desc->up, config->d_hidden, config->d_model),
                   [DOWN] = measure(&desc->down, config->d_model, config->d_hidden)},
        .experts = experts,
        .active = active,
        .threads = options->threads};
    workload.values = kind_of_values(&workload);
    workload.copies =
        copies_to_rotate(options->rotate_bytes, experts * workload_layer_bytes(&workload));
    for (int i = 0; i < MATRICES; i++)
        if (workload.stacks[i].rows) copy_stack(&workload.stacks[i], experts, workload.copies);
    return workload;
}

struct workload synthetic_workload(const struct options *options, const swiglu_config *config,
                                   swiglu_type type, size_t experts, size_t active) {
    size_t d_model = config->d_model, d_hidden = config->d_hidden;
    bool bf16 = options->bf16_values;
    swiglu_layer_desc desc = {.gate = synthetic_weights(type, experts * d_hidden, d_model, bf16, 1),
                              .up = synthetic_weights(type, experts * d_hidden, d_model, bf16, 2),
                              .down =
                                  synthetic_weights(type, experts * d_model, d_hidden, bf16, 3)};
    struct workload workload = new_workload(options, config, &desc, experts, active);
    free_matrix(&desc.gate);
    free_matrix(&desc.up);
    free_matrix(&desc.down);
    return workload;
}

void free_workload(const struct workload *workload) {
    for (int i = 0; i < MATRICES; i++) free_matrix(&workload->stacks[i].first);
}

bool type_fits(const swiglu_config *config, swiglu_type type) {
    swiglu_type_info info = swiglu_describe_type(type);
    size_t block = type == SWIGLU_I8_GROUPED ? SYNTHETIC_GROUP_SIZE : info.block_length;
    if (config->d_model % block == 0 && config->d_hidden % block == 0) return true;
    report_warning("skipping %s on %zu x %zu: both sizes must be multiples of %zu", info.name,
                   config->d_model, config->d_hidden, block);
    return false;
}

static swiglu_matrix stack_view(const struct matrix_stack *stack, size_t index) {
    swiglu_matrix view = stack->first;
    if (view.data) view.data = stack_matrix(stack, index);
    if (view.scales) view.scales += index * stack->rows * scales_per_row(stack);
    return view;
}

swiglu_layer_desc workload_layer(const struct workload *workload, size_t index) {
    return (swiglu_layer_desc){.gate = stack_view(&workload->stacks[GATE], index),
                               .up = stack_view(&workload->stacks[UP], index),
                               .down = stack_view(&workload->stacks[DOWN], index)};
}

size_t workload_layer_bytes(const struct workload *workload) {
    size_t bytes = 0;
    for (const struct matrix_stack *stack = workload->stacks; stack < workload->stacks + MATRICES;
         stack++)
        bytes += stack->bytes + stack->rows * scales_per_row(stack) * sizeof(float);
    return bytes;
}

const char *workload_type_name(const struct workload *workload) {
    static char mixed[64];
    const struct matrix_stack *stacks = workload->stacks;
    const char *up = swiglu_describe_type(stacks[UP].first.type).name;
    const char *down = swiglu_describe_type(stacks[DOWN].first.type).name;
    const char *gate = stacks[GATE].rows ? swiglu_describe_type(stacks[GATE].first.type).name : up;
    if (!strcmp(gate, up) && !strcmp(up, down)) return up;
    snprintf(mixed, sizeof mixed, "%s/%s/%s", gate, up, down);
    return mixed;
}
