#include "paths.h"

#include "cases.h"

static const size_t batches[] = {1, 2, 3, 4, 5, 6, 7, 8, PATH_TOKENS};

size_t paths_for(swiglu_type type) { return modes_for(type) * COUNT(batches); }

path path_number(size_t i) {
    return (path){mode_number(i / COUNT(batches)), batches[i % COUNT(batches)]};
}

float *run_on_path(path p, const swiglu_matrix *weight, size_t rows, size_t columns,
                   const float *x) {
    describe_case("%s, %zu x %zu, group %zu, %zu past a cache line, pack %d, rounds %d, %zu tokens",
                  type_name(weight->type), rows, columns, weight->group_size,
                  (size_t)((uintptr_t)weight->data % 64), p.mode.pack, p.mode.rounds, p.tokens);
    swiglu_linear *linear = create_linear(
        &(swiglu_linear_desc){.d_in = columns,
                              .d_out = rows,
                              .weight = *weight,
                              .pack = p.mode.pack,
                              .int8_activations = p.mode.rounds && is_quantised(weight->type),
                              .bf16_activations = p.mode.rounds && weight->type == SWIGLU_BF16,
                              .threads = 1});
    const swiglu_batch batch = {
        .tokens = p.tokens, .x = x, .y = guarded_floats(p.tokens * rows), .threads = 1};
    assert_ok(swiglu_linear_run(linear, &batch));
    swiglu_linear_destroy(linear);
    return batch.y;
}

void check_every_path(const swiglu_matrix *weight, size_t rows, size_t columns, const float *x,
                      bool exact) {
    const table input = table_of(x, PATH_TOKENS, columns, 0);
    projection rounding = decoded(weight, rows, columns, !exact), plain = rounding;
    plain.round_input = NULL;
    const table in_f32 = reference_project(&plain, input);
    const table rounded = rounding.round_input ? reference_project(&rounding, input) : in_f32;
    for (size_t i = 0; i < paths_for(weight->type); i++) {
        const path p = path_number(i);
        table expected = p.mode.rounds ? rounded : in_f32;
        expected.rows = p.tokens;
        assert_matches(run_on_path(p, weight, rows, columns, x), 0, expected);
    }
}
