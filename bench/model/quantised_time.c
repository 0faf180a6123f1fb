/* Each quantised layer races the float one, so that the ratio survives a drifting machine. */
#include "contenders/contenders.h"
#include "contenders/trial.h"
#include "contenders/workload.h"
#include "rows.h"
#include "steps.h"

enum { FLOAT_AND_BOTH_ARITHMETICS = 3 };

struct field {
    struct entrant entrants[FLOAT_AND_BOTH_ARITHMETICS]; /* the float layer is first */
    size_t count;
};

static void enter_packed(struct field *field, struct trial *trial) {
    for (const struct contender *contender = library_family.contenders; contender->name;
         contender++) {
        if (!contender->packs ||
            (contender->arithmetic != IN_F32 && contender->arithmetic != IN_INT8))
            continue;
        struct entrant *next = &field->entrants[field->count];
        *next = (struct entrant){.contender = contender, .trial = trial};
        next->state = contender->load(contender, trial->workload, &next->packing);
        field->count += next->state != NULL;
    }
}

static void keep_first(struct field *field, size_t count) {
    while (field->count > count) {
        const struct entrant *last = &field->entrants[--field->count];
        last->contender->unload(last->state);
    }
}

static bool race_field(const struct options *options, struct field *field, size_t tokens) {
    struct racer timed[FLOAT_AND_BOTH_ARITHMETICS];
    for (size_t i = 0; i < field->count; i++) {
        struct entrant *entrant = &field->entrants[i];
        entrant->trial->job.tokens = tokens;
        if (!check_error(entrant->contender->name, prepare_and_check(entrant),
                         entrant_tolerance(entrant)))
            return false;
        timed[i] = (struct racer){.run = run_entrant, .state = entrant};
    }
    race(options, timed, field->count);
    for (size_t i = 1; i < field->count; i++) {
        const struct entrant *entrant = &field->entrants[i];
        const struct workload *workload = entrant->trial->workload;
        json_object *row =
            new_row(entrant->contender->name, &workload->config, tokens, options->threads);
        put_text(row, "type", workload_type_name(workload));
        add_timing(row, &timed[i]);
        add_ratio(row, "speedup_over_float", &timed[0], &timed[i]);
        report_row(row);
    }
    return true;
}

bool time_quantised(const struct options *options, const ffn *layer,
                    const swiglu_layer_desc *quantised, size_t count) {
    static const struct column columns[] = {{"type", "type", AS_TEXT, 14},
                                            TOKENS_COLUMN,
                                            CONTENDER_COLUMN(11),
                                            TIMING_COLUMNS,
                                            {"speedup_over_float", "vs float", AS_RATIO, 0},
                                            {0}};
    const struct number_list tokens =
        list_or(options->tokens, (struct number_list){3, {1, 16, 512}});
    const struct workload original = new_workload(options, &layer->config, &layer->desc, 1, 0);
    struct trial baseline = new_trial(&original, list_max(&tokens));
    struct field field = {0};
    bool right = true;
    enter_packed(&field, &baseline);
    report_table("quantisation_times", columns,
                 "Quantisation: time, against the packed float layer");
    for (size_t q = 0; q < count; q++) {
        const struct workload workload = new_workload(options, &layer->config, &quantised[q], 1, 0);
        struct trial trial = new_trial(&workload, list_max(&tokens));
        enter_packed(&field, &trial);
        for (size_t i = 0; i < tokens.count; i++)
            right &= race_field(options, &field, tokens.values[i]);
        keep_first(&field, 1);
        free_trial(&trial);
        free_workload(&workload);
    }
    keep_first(&field, 0);
    free_trial(&baseline);
    free_workload(&original);
    return right;
}
