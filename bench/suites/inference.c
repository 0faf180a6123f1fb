/* The inference layer and the mixture of experts, against the peers. */
#include "suites/suites.h"

#include "blas.h"
#include "contenders/contenders.h"
#include "contenders/trial.h"
#include "contenders/workload.h"
#include "rows.h"
#include "support.h"

#include <string.h>

static const struct column columns[] = {TOKENS_COLUMN,
                                        CONTENDER_COLUMN(BENCH_HAS_EARLIER ? 21 : 14),
                                        TIMING_COLUMNS,
                                        RATE_COLUMNS,
                                        {"speedup_over_best_peer", "vs peer", AS_RATIO, 0},
#if BENCH_HAS_EARLIER
                                        {"speedup_over_earlier", "vs earlier", AS_RATIO, 0},
#endif
                                        ERROR_COLUMN,
                                        {"pack_ms", "pack ms", AS_NUMBER, 0},
                                        {0}};

/* One batch size: the entrants whose results were right, and their times. */
struct cell {
    size_t count;
    const struct entrant *entrants[MAX_RACERS];
    struct racer timed[MAX_RACERS];
    double errors[MAX_RACERS];
    struct ceilings ceilings;
};

/* For a contender of the earlier build, the name of today's; else null. */
static const char *twin_of(const struct contender *contender) {
    size_t length = strlen(EARLIER_PREFIX);
    return strncmp(contender->name, EARLIER_PREFIX, length) == 0 ? contender->name + length : NULL;
}

static size_t load_entrants(const struct options *options, struct trial *trial,
                            struct entrant *entrants) {
    size_t count = 0;
    for (const struct contender_family *const *family = contender_families(); *family; family++) {
        for (const struct contender *contender = (*family)->contenders; contender->name;
             contender++) {
            const char *twin = twin_of(contender);
            bool is_peer = *family != &library_family && !twin;
            if (!is_selected(options, twin ? twin : contender->name) &&
                !(is_peer && is_selected(options, "peers")))
                continue;
            /* On most CPUs it would only repeat another row, so it has to be named. */
            if (contender->arithmetic == IN_MIXED_PRECISION && !options->only.count) continue;
            report_progress("loading %s", contender->name);
            struct entrant *next = &entrants[count];
            *next = (struct entrant){.contender = contender, .is_peer = is_peer, .trial = trial};
            next->state = contender->load(contender, trial->workload, &next->packing);
            count += next->state != NULL;
        }
    }
    return count;
}

/* The fastest peer's place in the cell, or the cell's count if there is none. */
static size_t best_peer(const struct cell *cell, bool may_pack) {
    size_t best = cell->count;
    for (size_t i = 0; i < cell->count; i++) {
        const struct entrant *entrant = cell->entrants[i];
        if (!entrant->is_peer || (entrant->contender->packs && !may_pack)) continue;
        if (best == cell->count || cell->timed[i].seconds < cell->timed[best].seconds) best = i;
    }
    return best;
}

static void add_comparisons(json_object *row, const struct cell *cell, size_t index) {
    size_t best = best_peer(cell, true), unpacked = best_peer(cell, false);
    if (best < cell->count) {
        put_text(row, "best_peer", cell->entrants[best]->contender->name);
        add_ratio(row, "speedup_over_best_peer", &cell->timed[best], &cell->timed[index]);
    }
    if (unpacked < cell->count)
        add_ratio(row, "speedup_over_best_unpacked_peer", &cell->timed[unpacked],
                  &cell->timed[index]);
}

static void add_speedup_over_earlier(json_object *row, const struct cell *cell, size_t index) {
    for (size_t i = 0; i < cell->count; i++) {
        const char *twin = twin_of(cell->entrants[i]->contender);
        if (twin && !strcmp(twin, cell->entrants[index]->contender->name))
            add_ratio(row, "speedup_over_earlier", &cell->timed[i], &cell->timed[index]);
    }
}

static struct work work_of(const struct entrant *entrant) {
    const struct trial *trial = entrant->trial;
    const struct workload *workload = trial->workload;
    swiglu_counts counts;
    size_t products = trial->job.tokens * (workload->active ? workload->active : 1);
    require(swiglu_count(&workload->config, products, &counts));
    size_t layer_bytes = workload_layer_bytes(workload);
    if (entrant->packing.resident_bytes)
        layer_bytes = smaller(layer_bytes, entrant->packing.resident_bytes / workload->experts);
    const bool chooses = entrant->is_peer || entrant->contender->arithmetic == IN_MIXED_PRECISION;
    return (struct work){.bytes = (double)(trial_layers_read(trial) * layer_bytes),
                         .operations = (double)counts.forward_flops,
                         .arithmetic = chooses ? narrowest_arithmetic(workload)
                                               : entrant->contender->arithmetic};
}

/* The one that does what `.fast` does. */
static const char *fast_contender(const struct workload *workload) {
    const enum arithmetic narrowest = narrowest_arithmetic(workload);
    return narrowest == IN_INT8 ? "packed-int8" : narrowest == IN_BF16 ? "packed-bf16" : "packed";
}

static void add_speedup_over_fast(json_object *row, const struct cell *cell, size_t index) {
    const char *fast = fast_contender(cell->entrants[index]->trial->workload);
    for (size_t i = 0; i < cell->count; i++)
        if (!strcmp(cell->entrants[i]->contender->name, fast))
            add_ratio(row, "speedup_over_fast", &cell->timed[i], &cell->timed[index]);
}

static void report_entrant(const struct cell *cell, size_t index) {
    const struct entrant *entrant = cell->entrants[index];
    const struct workload *workload = entrant->trial->workload;
    size_t tokens = entrant->trial->job.tokens;
    struct work work = work_of(entrant);
    const bool mixed_precision = entrant->contender->arithmetic == IN_MIXED_PRECISION;
    json_object *row =
        new_row(entrant->contender->name, &workload->config, tokens, workload->threads);
    put_text(row, "type", workload_type_name(workload));
    put_text(row, "values", workload->values);
    if (workload->active) {
        put_number(row, "experts", (double)workload->experts);
        put_number(row, "active_experts", (double)workload->active);
    }
    put_flag(row, "peer", entrant->is_peer);
    put_flag(row, "earlier", twin_of(entrant->contender) != NULL);
    put_flag(row, "fast", strcmp(entrant->contender->name, fast_contender(workload)) == 0);
    put_flag(row, "packed", entrant->contender->packs);
    put_flag(row, "bf16_activations", work.arithmetic == IN_BF16);
    put_flag(row, "int8_activations", work.arithmetic == IN_INT8);
    put_flag(row, "mixed_precision", mixed_precision);
    add_timing(row, &cell->timed[index]);
    add_rates(row, &cell->timed[index], tokens, work, cell->ceilings);
    add_comparisons(row, cell, index);
    add_speedup_over_earlier(row, cell, index);
    if (mixed_precision) add_speedup_over_fast(row, cell, index);
    put_number(row, "error", cell->errors[index]);
    put_number(row, "weight_bytes", (double)(workload->experts * workload_layer_bytes(workload)));
    if (entrant->contender->packs) {
        put_number(row, "packed_bytes", (double)entrant->packing.bytes);
        put_number(row, "pack_ms", 1e3 * entrant->packing.seconds);
    }
    if (entrant->packing.resident_bytes)
        put_number(row, "resident_bytes", (double)entrant->packing.resident_bytes);
    report_row(row);
}

static bool time_cell(const struct options *options, struct entrant *entrants, size_t count) {
    bool all_right = true;
    struct cell cell = {0};
    for (struct entrant *entrant = entrants; entrant < entrants + count; entrant++) {
        const char *name = entrant->contender->name;
        double error = prepare_and_check(entrant);
        if (!check_error(name, error, entrant_tolerance(entrant))) {
            all_right &= entrant->is_peer || twin_of(entrant->contender);
            continue;
        }
        cell.entrants[cell.count] = entrant;
        cell.errors[cell.count] = error;
        cell.timed[cell.count++] =
            (struct racer){.run = run_entrant,
                           .state = entrant,
                           .leaves_spinners = !strcmp(name, "openblas") && blas_has_own_pool()};
    }
    cell.ceilings = race_with_ceilings(options, cell.timed, cell.count);
    for (size_t i = 0; i < cell.count; i++) report_entrant(&cell, i);
    return all_right;
}

static void start_table(const struct workload *workload) {
    const char *type = workload_type_name(workload);
    size_t d_model = workload->config.d_model, d_hidden = workload->config.d_hidden;
    const char *note = strcmp(workload->values, "bf16") == 0 && strcmp(type, "BF16") != 0
                           ? " with bf16 values"
                           : "";
    if (workload->active)
        report_table("experts", columns, "Experts: %zu of %zu x %zu, %zu active, %s%s; .fast is %s",
                     workload->experts, d_model, d_hidden, workload->active, type, note,
                     fast_contender(workload));
    else
        report_table("inference", columns, "Inference: %zu x %zu, %s%s; .fast is %s", d_model,
                     d_hidden, type, note, fast_contender(workload));
}

/* Frees the workload. */
static bool time_workload(const struct options *options, struct workload workload,
                          struct number_list tokens) {
    struct trial trial = new_trial(&workload, list_max(&tokens));
    struct entrant entrants[MAX_RACERS];
    size_t count = load_entrants(options, &trial, entrants);
    if (count)
        start_table(&workload);
    else
        report_warning("no contender that --only names is built in and runs %s",
                       workload_type_name(&workload));

    bool all_right = true;
    for (size_t i = 0; count && i < tokens.count; i++) {
        trial.job.tokens = tokens.values[i];
        report_progress("timing %zu tokens", trial.job.tokens);
        all_right &= time_cell(options, entrants, count);
    }
    for (size_t i = 0; i < count; i++) entrants[i].contender->unload(entrants[i].state);
    free_trial(&trial);
    free_workload(&workload);
    return all_right;
}

bool time_inference(const struct options *options, const swiglu_config *config,
                    const swiglu_layer_desc *desc) {
    return time_workload(options, new_workload(options, config, desc, 1, 0),
                         tokens_or_default(options));
}

static bool time_types(const struct options *options, const swiglu_config *config,
                       struct number_list types, struct number_list tokens, size_t experts,
                       size_t active) {
    bool all_right = true;
    for (size_t i = 0; i < types.count; i++) {
        swiglu_type type = (swiglu_type)types.values[i];
        if (!type_fits(config, type)) continue;
        report_progress("making %s weights", swiglu_describe_type(type).name);
        struct workload workload = synthetic_workload(options, config, type, experts, active);
        all_right &= time_workload(options, workload, tokens);
    }
    return all_right;
}

bool inference_suite(const struct options *options, const swiglu_config *config) {
    struct number_list types =
        list_or(options->types, (struct number_list){3, {SWIGLU_F32, SWIGLU_BF16, SWIGLU_Q4_K}});
    return time_types(options, config, types, tokens_or_default(options), 1, 0);
}

bool experts_suite(const struct options *options, const swiglu_config *config) {
    struct number_list types =
        list_or(options->types, (struct number_list){2, {SWIGLU_Q4_K, SWIGLU_Q8_0}});
    struct number_list tokens = list_or(options->tokens, (struct number_list){3, {1, 16, 512}});
    return time_types(options, config, types, tokens, options->experts, options->active_experts);
}
