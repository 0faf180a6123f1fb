#include "answers.h"
#include "machine.h"
#include "model/model.h"
#include "options.h"
#include "report.h"
#include "suites/suites.h"
#include "support.h"

struct suite {
    const char *name;
    bool (*run)(const struct options *options, const swiglu_config *config);
    size_t d_model, d_hidden; /* unless the user names a shape */
};

enum { GATING, LAYER };

static const struct suite suites[] = {
    [GATING] = {"gating", gating_suite, 2048, 8192},
    [LAYER] = {"layer", layer_suite, 2048, 8192},
    {"inference", inference_suite, 2048, 8192},
    {"experts", experts_suite, 2048, 768},
    {"training", training_suite, 576, 1536},
    {"monitor", monitor_suite, 576, 1536},
    {"memory", memory_suite, 576, 1536},
    {"adapters", adapters_suite, 2048, 8192},
    {"backward", backward_suite, 2048, 8192},
    {"expert-backward", expert_backward_suite, 2048, 768},
    {"threads", threads_suite, 2048, 8192},
};

static bool run_suite(const struct options *options, const struct suite *suite) {
    struct number_list d_model =
        list_or(options->d_model, (struct number_list){1, {suite->d_model}});
    struct number_list d_hidden =
        list_or(options->d_hidden, (struct number_list){1, {suite->d_hidden}});
    bool all_right = true;
    for (size_t i = 0; i < d_model.count; i++) {
        swiglu_config config = {.d_model = d_model.values[i], .d_hidden = d_hidden.values[i]};
        all_right &= suite->run(options, &config);
    }
    return all_right;
}

/* Inference is on a smaller shape here, to keep the whole near a minute. */
static bool run_default(const struct options *options) {
    bool all_right = kernels_suite(options);
    all_right &= run_suite(options, &suites[GATING]);
    all_right &= run_suite(options, &suites[LAYER]);
    return run_suite(options, &(struct suite){"inference", inference_suite, 1024, 3072}) &&
           all_right;
}

static bool run_suites(const struct options *options) {
    report_machine(options);
    struct name_list chosen = options->suites;
    if (!chosen.count && !options->types.count && !options->only.count) return run_default(options);
    if (!chosen.count) chosen = (struct name_list){1, {"inference"}};
    bool all = is_listed(&chosen, "all"), all_right = true;
    if (all || is_listed(&chosen, "kernels")) all_right = kernels_suite(options);
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (all || is_listed(&chosen, suites[i].name)) all_right &= run_suite(options, &suites[i]);
    if (all || is_listed(&chosen, "attention")) all_right &= attention_suite(options);
    return all_right;
}

int main(int argc, char **argv) {
    struct options options = parse_options(argc, argv);
    report_begin(options.json);
    bool succeeded = options.model.path ? model_mode(&options) : run_suites(&options);
    report_answers();
    report_limits();
    report_end();
    return succeeded ? 0 : 1;
}
