/* Training on long sequences: peak memory, and whether time is linear in the tokens. */
#include "suites/suites.h"

#include "support.h"
#include "training/heat.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

static const struct column columns[] = {
    CONTENDER_COLUMN(17),
    TOKENS_COLUMN,
    TIMING_COLUMNS,
    {"time_per_token_over_first", "per token", AS_RATIO, 0},
    {"saved_bytes", "saved MB", AS_MEGABYTES, 0},
    {"workspace_bytes", "workspace MB", AS_MEGABYTES, 0},
    {"peak_resident_bytes", "measured peak MB", AS_MEGABYTES, 0},
    ERROR_COLUMN,
    {0}};

/* See /proc/pid/clear_refs in proc(5). */
static bool reset_peak(void) {
    int file = open("/proc/self/clear_refs", O_WRONLY);
    if (file < 0) return false;
    bool done = write(file, "5", 1) == 1;
    close(file);
    return done;
}

/* How far the process grows in one step whose memory has not been touched before. The weights,
 * the tokens, their gradients and OpenBLAS's own buffers are resident already. */
static void add_peak(json_object *row, const struct step *like) {
    /* The kernel would otherwise fill the heap's holes with huge pages while we watch. */
    int were_disabled = prctl(PR_GET_THP_DISABLE, 0UL, 0UL, 0UL, 0UL);
    prctl(PR_SET_THP_DISABLE, 1UL, 0UL, 0UL, 0UL);
    malloc_trim(0);
    bool was_reset = reset_peak();
    size_t before = proc_bytes("/proc/self/status", "VmRSS:");
    struct step *fresh =
        new_step(like->problem, &like->recipe, like->batch.tokens, like->batch.threads, allocate);
    run_step(fresh);
    size_t peak = proc_bytes("/proc/self/status", "VmHWM:");
    free_step(fresh);
    prctl(PR_SET_THP_DISABLE, (unsigned long)(were_disabled > 0), 0UL, 0UL, 0UL);
    if (was_reset) put_number(row, "peak_resident_bytes", (double)peak - (double)before);
}

static double seconds_per_token(const struct racer *timed) {
    return timed->seconds / (double)((const struct step *)timed->state)->batch.tokens;
}

static void report_length(const struct racer *timed, const struct racer *first, double error) {
    const struct step *step = timed->state;
    json_object *row =
        new_row(step->recipe.name, &step->config, step->batch.tokens, step->batch.threads);
    add_timing(row, timed);
    put_number(row, "time_per_token_over_first",
               seconds_per_token(timed) / seconds_per_token(first));
    if (timed != first && (timed->is_noisy || first->is_noisy))
        mark_noisy(row, "time_per_token_over_first");
    add_memory(row, &step->batch);
    add_peak(row, step);
    put_number(row, "error", error);
    report_row(row);
}

/* Here the lengths are the racers. */
static bool time_lengths(const struct options *options, struct problem *problem,
                         const struct recipe *recipe, const struct number_list *tokens) {
    report_progress("timing %s", recipe->name);
    struct racer timed[MAX_LIST];
    double errors[MAX_LIST];
    bool right = true;
    for (size_t i = 0; i < tokens->count; i++) {
        struct step *step = new_step(problem, recipe, tokens->values[i], options->threads, NULL);
        timed[i] = (struct racer){.run = run_step, .state = step};
        errors[i] = step_error(step);
        right &= check_error(recipe->name, errors[i], F32_TOLERANCE);
    }
    if (right) race(options, timed, tokens->count);
    for (size_t i = 0; right && i < tokens->count; i++) report_length(&timed[i], timed, errors[i]);
    for (size_t i = 0; i < tokens->count; i++) free_step(timed[i].state);
    return right;
}

bool memory_suite(const struct options *options, const swiglu_config *config) {
    struct number_list tokens = list_or(options->tokens, (struct number_list){2, {4096, 40960}});
    struct problem *problem =
        new_problem(config->d_model, config->d_hidden, list_max(&tokens), options->rotate_bytes);
    report_table("memory", columns, "Memory, forward + backward: %zu x %zu", config->d_model,
                 config->d_hidden);
    bool all_right = true;
    for (const struct recipe *recipe = training_recipes; recipe->name; recipe++)
        if (recipe->part == WHOLE_LAYER && is_available(recipe) &&
            is_selected(options, recipe->name))
            all_right &= time_lengths(options, problem, recipe, &tokens);
    free_problem(problem);
    return all_right;
}
