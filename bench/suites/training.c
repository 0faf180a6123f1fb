/* What the parts of a training step cost: each GEMM, recomputing, gating and the monitor. */
#include "suites/suites.h"

#include "support.h"
#include "training/heat.h"

/* One table: the same recipes at each batch size. */
struct comparison {
    const char *key, *title;
    const struct column *columns;
    const struct recipe *recipes; /* up to a null name */
    bool honours_only;
    struct number_list tokens;
    void (*compare)(json_object *row, const struct heat *heat, size_t index);
};

static bool run_comparison(const struct options *options, const swiglu_config *config,
                           const struct comparison *comparison) {
    struct recipe recipes[MAX_RACERS];
    size_t count = 0;
    for (const struct recipe *recipe = comparison->recipes; recipe->name; recipe++)
        if (is_available(recipe) &&
            (!comparison->honours_only || is_selected(options, recipe->name)))
            recipes[count++] = *recipe;
    if (!count) {
        report_warning("no contender that --only names is built in and trains");
        return true;
    }

#if BENCH_HAS_EARLIER_BACKWARD
    if (comparison->recipes == training_recipes)
        recipes[count++] = (struct recipe){.name = "earlier-builtin",
                                           .backward = true,
                                           .gemm = SWIGLU_GEMM_BUILTIN,
                                           .earlier = &earlier_backward_build};
#endif

    struct number_list tokens = list_or(options->tokens, comparison->tokens);
    struct problem *problem =
        new_problem(config->d_model, config->d_hidden, list_max(&tokens), options->rotate_bytes);
    report_table(comparison->key, comparison->columns, "%s: %zu x %zu", comparison->title,
                 config->d_model, config->d_hidden);
    bool all_right = true;
    for (size_t t = 0; t < tokens.count; t++) {
        struct heat heat;
        bool right = run_heat(options, problem, tokens.values[t], recipes, count, &heat);
        for (size_t i = 0; right && i < count; i++) {
            json_object *row = heat_row(&heat, i);
            comparison->compare(row, &heat, i);
            report_row(row);
        }
        free_heat(&heat);
        all_right &= right;
    }
    free_problem(problem);
    return all_right;
}

/* Adds this step's time over that of the step with the same GEMM, this part and no extras. */
static void add_time_over(json_object *row, const char *key, const struct heat *heat, size_t index,
                          step_part part) {
    for (size_t i = 0; i < heat->count; i++) {
        const struct recipe *other = &heat->steps[i]->recipe;
        if (i != index && other->gemm == heat->steps[index]->recipe.gemm && other->part == part &&
            !other->recompute && !other->monitor && !other->mixed_precision && !other->earlier)
            add_ratio(row, key, &heat->timed[index], &heat->timed[i]);
    }
}

static void compare_training(json_object *row, const struct heat *heat, size_t index) {
    const struct recipe *own = &heat->steps[index]->recipe;
    if (heat->steps[heat->count - 1]->recipe.earlier)
        add_ratio(row, "speedup_over_earlier", &heat->timed[heat->count - 1], &heat->timed[index]);
    if (own->recompute || own->mixed_precision)
        add_time_over(row, "time_over_saved", heat, index, WHOLE_LAYER);
    else
        add_time_over(row, "time_over_products", heat, index, PRODUCTS_ONLY);
}

bool training_suite(const struct options *options, const swiglu_config *config) {
    static const struct column columns[] = {
        TOKENS_COLUMN,
        CONTENDER_COLUMN(17),
        TIMING_COLUMNS,
        RATE_COLUMNS,
        MEMORY_COLUMN,
        {"time_over_products", "/products", AS_RATIO, 0},
        {"time_over_saved", "/saved", AS_RATIO, 0},
#if BENCH_HAS_EARLIER_BACKWARD
        {"speedup_over_earlier", "vs earlier", AS_RATIO, 0},
#endif
        ERROR_COLUMN,
        {0}
    };
    return run_comparison(options, config,
                          &(struct comparison){.key = "training",
                                               .title = "Training, forward + backward",
                                               .columns = columns,
                                               .recipes = training_recipes,
                                               .honours_only = true,
                                               .tokens = {3, {64, 512, 4096}},
                                               .compare = compare_training});
}

static void compare_gating(json_object *row, const struct heat *heat, size_t index) {
    add_time_over(row, "share_of_forward", heat, index, WHOLE_LAYER);
}

bool gating_suite(const struct options *options, const swiglu_config *config) {
    static const struct column columns[] = {TOKENS_COLUMN,
                                            CONTENDER_COLUMN(0),
                                            TIMING_COLUMNS,
                                            {"share_of_forward", "of forward", AS_PERCENT, 0},
                                            {0}};
    static const struct recipe recipes[] = {
        {.name = "forward"}, {.name = "gating", .part = GATING_ONLY}, {0}};
    return run_comparison(options, config,
                          &(struct comparison){.key = "gating",
                                               .title = "The gating pass's share of a forward",
                                               .columns = columns,
                                               .recipes = recipes,
                                               .tokens = {3, {1, 16, 512}},
                                               .compare = compare_gating});
}

static void compare_monitor(json_object *row, const struct heat *heat, size_t index) {
    add_time_over(row, "time_over_unmonitored", heat, index, WHOLE_LAYER);
}

bool monitor_suite(const struct options *options, const swiglu_config *config) {
    static const struct column columns[] = {
        TOKENS_COLUMN,
        CONTENDER_COLUMN(15),
        TIMING_COLUMNS,
        {"time_over_unmonitored", "time/unmonitored", AS_RATIO, 0},
        {0}};
    static const struct recipe recipes[] = {
        {.name = "blas", .gemm = SWIGLU_GEMM_BLAS},
        {.name = "blas-monitor", .gemm = SWIGLU_GEMM_BLAS, .monitor = true},
        {.name = "builtin", .gemm = SWIGLU_GEMM_BUILTIN},
        {.name = "builtin-monitor", .gemm = SWIGLU_GEMM_BUILTIN, .monitor = true},
        {0}};
    return run_comparison(options, config,
                          &(struct comparison){.key = "monitor_cost",
                                               .title = "The monitor's cost to a forward",
                                               .columns = columns,
                                               .recipes = recipes,
                                               .tokens = {2, {64, 512}},
                                               .compare = compare_monitor});
}
