/* Separate and fused SwiGLU against a GELU FFN with as many parameters, on the same code. */
#include "suites/suites.h"

#include "training/heat.h"

enum { GELU, SEPARATE, FUSED, LAYERS };

static const struct column columns[] = {
    TOKENS_COLUMN,  CONTENDER_COLUMN(0),
    TIMING_COLUMNS, RATE_COLUMNS,
    MEMORY_COLUMN,  {"time_over_gelu", "time/GELU", AS_RATIO, 0},
    ERROR_COLUMN,   {0}};

static bool time_cell(const struct options *options, struct problem *problem, size_t tokens,
                      bool backward) {
    const struct recipe recipes[LAYERS] = {
        [GELU] = {.name = "gelu", .backward = backward, .gelu = true},
        [SEPARATE] = {.name = "separate", .backward = backward},
        [FUSED] = {.name = "fused", .backward = backward, .fused = true}};
    struct heat heat;
    bool right = run_heat(options, problem, tokens, recipes, LAYERS, &heat);
    for (size_t i = 0; right && i < LAYERS; i++) {
        json_object *row = heat_row(&heat, i);
        add_ratio(row, "time_over_gelu", &heat.timed[i], &heat.timed[GELU]);
        add_ratio(row, "time_over_separate", &heat.timed[i], &heat.timed[SEPARATE]);
        report_row(row);
    }
    free_heat(&heat);
    return right;
}

bool layer_suite(const struct options *options, const swiglu_config *config) {
    struct number_list tokens = tokens_or_default(options);
    size_t d_model = config->d_model, d_hidden = config->d_hidden;
    struct problem *problem =
        new_problem(d_model, d_hidden, list_max(&tokens), options->rotate_bytes);
    bool all_right = true;
    for (int backward = 0; backward < 2; backward++) {
        report_table("layer", columns, "%s, f32: SwiGLU %zu x %zu against GELU %zu x %zu",
                     backward ? "Forward + backward" : "Forward", d_model, d_hidden, d_model,
                     d_hidden * 3 / 2);
        for (size_t i = 0; i < tokens.count; i++)
            all_right &= time_cell(options, problem, tokens.values[i], backward);
    }
    free_problem(problem);
    return all_right;
}
