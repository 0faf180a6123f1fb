/* How the layers scale with threads, and the ways in which threads are known to go wrong. */
#include "suites/suites.h"

#include "blas.h"
#include "contenders/contenders.h"
#include "contenders/trial.h"
#include "contenders/workload.h"
#include "suites/neighbours.h"
#include "support.h"
#include "training/heat.h"

enum { CROWD = 8 };

static const struct column scaling_columns[] = {
    {"type", "type", AS_TEXT, 10},
    CONTENDER_COLUMN(11),
    TOKENS_COLUMN,
    {"threads", "threads", AS_COUNT, 0},
    TIMING_COLUMNS,
    {"speedup_over_one_thread", "speed-up", AS_RATIO, 0},
    {0}};

static void report_scaling(const char *name, const char *type, const swiglu_config *config,
                           size_t tokens, const struct number_list *threads,
                           const struct racer *timed) {
    for (size_t i = 0; i < threads->count; i++) {
        json_object *row = new_row(name, config, tokens, (int)threads->values[i]);
        put_text(row, "type", type);
        add_timing(row, &timed[i]);
        add_ratio(row, "speedup_over_one_thread", &timed[0], &timed[i]);
        report_row(row);
    }
}

/* Packed, in the narrowest arithmetic that the type has. */
static const struct contender *fastest_contender(swiglu_type type) {
    const struct contender *contender = library_family.contenders;
    while (!contender->packs || contender->arithmetic != narrowest_for_type(type)) contender++;
    return contender;
}

/* One loaded contender with a batch for the most threads, which also serves fewer. */
struct lane {
    struct entrant *entrant;
    struct workload *workload;
    int threads;
};

static void run_lane(void *arg) {
    const struct lane *lane = arg;
    lane->workload->threads = lane->threads;
    run_entrant(lane->entrant);
}

static bool scale_inference(const struct options *options, const swiglu_config *config,
                            swiglu_type type, const struct number_list *tokens,
                            const struct number_list *threads) {
    struct workload workload = synthetic_workload(options, config, type, 1, 0);
    struct trial trial = new_trial(&workload, list_max(tokens));
    struct entrant entrant = {.contender = fastest_contender(type), .trial = &trial};
    entrant.state = entrant.contender->load(entrant.contender, &workload, &entrant.packing);
    struct lane lanes[MAX_LIST];
    struct racer timed[MAX_LIST];
    for (size_t i = 0; i < threads->count; i++) {
        lanes[i] = (struct lane){&entrant, &workload, (int)threads->values[i]};
        timed[i] = (struct racer){.run = run_lane, .state = &lanes[i]};
    }
    bool right = true;
    for (size_t t = 0; right && t < tokens->count; t++) {
        trial.job.tokens = tokens->values[t];
        workload.threads = (int)list_max(threads);
        right = check_error(entrant.contender->name, prepare_and_check(&entrant),
                            entrant_tolerance(&entrant));
        if (!right) break;
        race(options, timed, threads->count);
        report_scaling(entrant.contender->name, workload_type_name(&workload), config,
                       trial.job.tokens, threads, timed);
    }
    entrant.contender->unload(entrant.state);
    free_trial(&trial);
    free_workload(&workload);
    return right;
}

static bool scale_training(const struct options *options, struct problem *problem, size_t tokens,
                           const struct number_list *threads) {
    const struct recipe training = {
        .name = "training", .backward = true, .gemm = SWIGLU_GEMM_BUILTIN};
    struct racer timed[MAX_LIST] = {0};
    bool right = true;
    for (size_t i = 0; i < threads->count; i++) {
        struct step *step = new_step(problem, &training, tokens, (int)threads->values[i], NULL);
        timed[i] = (struct racer){.run = run_step, .state = step};
        right &= check_error(training.name, step_error(step), F32_TOLERANCE);
    }
    if (right) {
        race(options, timed, threads->count);
        swiglu_config config = {.d_model = problem->d_model, .d_hidden = problem->d_hidden};
        report_scaling(training.name, swiglu_describe_type(SWIGLU_F32).name, &config, tokens,
                       threads, timed);
    }
    for (size_t i = 0; i < threads->count; i++) free_step(timed[i].state);
    return right;
}

static bool scale(const struct options *options, const swiglu_config *config,
                  struct problem *problem, const struct number_list *tokens,
                  const struct number_list *threads) {
    struct number_list types = list_or(options->types, (struct number_list){1, {SWIGLU_F32}});
    bool all_right = true;
    for (size_t i = 0; i < types.count; i++)
        if (type_fits(config, (swiglu_type)types.values[i]))
            all_right &=
                scale_inference(options, config, (swiglu_type)types.values[i], tokens, threads);
    return scale_training(options, problem, list_max(tokens), threads) && all_right;
}

static bool time_crowding(const struct options *options, const swiglu_config *config,
                          struct problem *problem, const struct number_list *tokens) {
    cpu_set_t all = confine_to_cpus(1);
    report_table("too_many_threads", scaling_columns, "%d threads confined to one CPU: %zu x %zu",
                 CROWD, config->d_model, config->d_hidden);
    bool right = scale(options, config, problem, tokens, &(struct number_list){2, {1, CROWD}});
    confine_all_threads(&all);
    return right;
}

/* The whole forward alternates OpenBLAS's threads with OpenMP's; its parts each use one kind. */
static bool time_two_pools(const struct options *options, struct problem *problem,
                           const struct number_list *tokens) {
    static const struct column columns[] = {TOKENS_COLUMN,
                                            CONTENDER_COLUMN(0),
                                            TIMING_COLUMNS,
                                            {"time_over_parts", "time/parts", AS_RATIO, 0},
                                            {0}};
    static const struct recipe recipes[] = {{.name = "products", .part = PRODUCTS_ONLY},
                                            {.name = "gating", .part = GATING_ONLY},
                                            {.name = "forward", .gemm = SWIGLU_GEMM_BLAS}};
    report_table("two_pools", columns, "A forward against its parts, on OpenBLAS's %s: %zu x %zu",
                 blas_has_own_pool() ? "own threads" : "OpenMP or serial build", problem->d_model,
                 problem->d_hidden);
    bool right = true;
    for (size_t t = 0; right && t < tokens->count; t++) {
        struct heat heat;
        right = run_heat(options, problem, tokens->values[t], recipes, COUNT_OF(recipes), &heat);
        for (size_t i = 0; right && i < heat.count; i++) {
            json_object *row = heat_row(&heat, i);
            const struct racer parts = {.seconds = heat.timed[0].seconds + heat.timed[1].seconds,
                                        .is_noisy =
                                            heat.timed[0].is_noisy || heat.timed[1].is_noisy};
            if (recipes[i].part == WHOLE_LAYER)
                add_ratio(row, "time_over_parts", &heat.timed[i], &parts);
            report_row(row);
        }
        free_heat(&heat);
    }
    return right;
}

bool threads_suite(const struct options *options, const swiglu_config *config) {
    struct number_list tokens = list_or(options->tokens, (struct number_list){3, {1, 16, 512}});
    struct number_list few_tokens = list_or(options->tokens, (struct number_list){2, {1, 16}});
    struct number_list threads = {0};
    for (int count = 1; count < options->threads; count *= 2)
        threads.values[threads.count++] = (size_t)count;
    threads.values[threads.count++] = (size_t)options->threads;

    struct problem *problem =
        new_problem(config->d_model, config->d_hidden, list_max(&tokens), options->rotate_bytes);
    report_table("thread_scaling", scaling_columns, "Thread scaling: %zu x %zu", config->d_model,
                 config->d_hidden);
    bool all_right = scale(options, config, problem, &tokens, &threads);
    all_right &= time_crowding(options, config, problem, &few_tokens);
    if (HAS_BLAS) all_right &= time_two_pools(options, problem, &tokens);
    free_problem(problem);
    struct number_list types = list_or(options->types, (struct number_list){1, {SWIGLU_Q4_0}});
    for (size_t i = 0; i < types.count; i++)
        if (type_fits(config, (swiglu_type)types.values[i]))
            all_right &= time_neighbours(options, config, (swiglu_type)types.values[i]);
    return all_right;
}
