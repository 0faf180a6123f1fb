#include "model.h"

#include "answers.h"
#include "machine.h"
#include "refusal.h"
#include "report.h"
#include "steps.h"
#include "suites/suites.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Free layer->ffn even after a refusal. */
static bool load_layer(const struct options *options, const checkpoint *model, const ffn_site *site,
                       size_t expert, model_layer *layer) {
    const struct model_options *chosen = &options->model;
    *layer = (model_layer){.site = site, .expert = expert};
    const ffn_flags flags = {chosen->activation, chosen->layout};
    if (!ffn_open(model, site, expert - site->first_expert, flags, &layer->ffn))
        return REFUSE("layer %zu: %s", site->layer, last_refusal());
    size_t bytes = 0;
    return accepted(swiglu_layer_bytes(&layer->ffn.config, &layer->ffn.desc, &bytes));
}

static _Noreturn void give_up(const struct options *options, const checkpoint *model) {
    const part_list *parts = &model->parts;
    if (!parts->missing) die("%s: %s", options->model.path, last_refusal());
    die("%s: %s (shards missing: %zu of %zu)", options->model.path, last_refusal(), parts->missing,
        parts->count + parts->missing);
}

static ffn_role parse_expert(const char *text, size_t *expert) {
    if (!text) return ROLE_DENSE;
    if (strcmp(text, "shared") == 0) return ROLE_SHARED;
    if (!*text || text[strspn(text, "0123456789")])
        die("--expert takes a whole number or 'shared', not '%s'", text);
    *expert = strtoul(text, NULL, 10);
    return ROLE_ROUTED;
}

/* Any expert will do for measuring. One expert's output must never pass for the whole layer's. */
static bool choose_layer(const struct options *options, const checkpoint *model,
                         const site_list *sites, model_layer *layer) {
    const struct model_options *chosen = &options->model;
    const size_t number = chosen->has_layer ? chosen->layer : sites->items[0].layer;
    size_t expert = 0;
    const ffn_role role = parse_expert(chosen->expert, &expert);
    const ffn_site *site = sites_select(sites, number, role, expert);
    if (!site && role == ROLE_DENSE && !chosen->output)
        site = sites_select(sites, number, ROLE_ROUTED, 0);
    return site && load_layer(options, model, site, expert, layer);
}

/* ---- Saying what was chosen ------------------------------------------------------------------ */

static bool has_biases(const ffn_tensors *tensors) {
    return tensors->gate.bias || tensors->up.bias || tensors->down.bias;
}

static void report_warnings(const model_layer *layer) {
    for (size_t i = 0; i < layer->ffn.warnings.count; i++)
        report_warning("layer %zu: %s", layer->site->layer, layer->ffn.warnings.texts[i]);
}

static void record_choice(const struct options *options, const model_layer *layer) {
    const ffn_tensors *tensors = &layer->ffn.tensors;
    json_object *facts = new_object();
    put_text(facts, "path", options->model.path);
    put_number(facts, "layer", (double)layer->site->layer);
    if (layer->site->role == ROLE_ROUTED) put_number(facts, "expert", (double)layer->expert);
    put_text(facts, "up_tensor", tensors->up.weight->name);
    put_number(facts, "d_model", (double)tensors->d_model);
    put_number(facts, "d_hidden", (double)tensors->d_hidden);
    put_text(facts, "types", types_of(tensors).text);
    put_text(facts, "layout", ffn_arrangement(tensors));
    put_flag(facts, "biases", has_biases(tensors));
    put_text(facts, "activation", layer->ffn.recipe.name);
    put_text(facts, "activation_source", layer->ffn.recipe.source);
    report_object("model", facts);
}

static void print_choice(const model_layer *layer) {
    const ffn_tensors *tensors = &layer->ffn.tensors;
    const ffn_recipe *recipe = &layer->ffn.recipe;
    label expert = {""}, clamps = {""};
    if (layer->site->role == ROLE_ROUTED)
        (void)snprintf(expert.text, sizeof expert.text, ", expert %zu", layer->expert);
    if (recipe->activation.up_limit != 0)
        (void)snprintf(clamps.text, sizeof clamps.text, ", clamped at %g",
                       recipe->activation.up_limit);
    report_line("Layer %zu%s (%s): %zu x %zu, %s, %s%s%s", layer->site->layer, expert.text,
                tensors->up.weight->name, tensors->d_model, tensors->d_hidden,
                types_of(tensors).text, ffn_arrangement(tensors),
                has_biases(tensors) ? ", with biases" : "",
                tensors->down_norm ? ", with a norm before down" : "");
    if (strcmp(recipe->source, "default") == 0)
        report_line("Activation: %s, by default; --activation chooses another", recipe->name);
    else
        report_line("Activation: %s%s, from %s", recipe->name, clamps.text, recipe->source);
}

/* ---- The modes ------------------------------------------------------------------------------- */

static void apply(const struct options *options, const checkpoint *model,
                  const model_layer *layer) {
    const char *output = options->model.output;
    if (is_same_file(output, options->model.input)) die("--output would overwrite the input");
    for (size_t i = 0; i < model->parts.count; i++)
        if (is_same_file(output, parts_path(&model->parts, model->parts.names[i]).text))
            die("--output would overwrite the model");
    const bool to_stdout = is_same_file(output, "/dev/stdout");
    const size_t count = apply_layer(options, &layer->ffn);
    if (to_stdout) return;
    print_choice(layer);
    report_line("Wrote %zu rows to %s, on %s", count, output, swiglu_isa());
}

/* The first FFN of each layer. They may differ in width, so each gets rows of its own. */
static bool survey_all_layers(const struct options *options, const checkpoint *model,
                              const site_list *sites) {
    bool right = true;
    for (size_t i = 0; i < sites->count; i++) {
        const ffn_site *site = &sites->items[i];
        if (i > 0 && site->layer == site[-1].layer) continue;
        model_layer layer;
        if (load_layer(options, model, site, site->first_expert, &layer)) {
            /* A stack's layers would only repeat its first one's warnings. */
            if (i > 0 && site->index <= site[-1].index) report_warnings(&layer);
            const inputs x = sample_inputs(options, layer.ffn.tensors.d_model);
            right &= survey_layer(options, &layer, &x);
            free(x.values);
        } else {
            report_warning("%s", last_refusal());
        }
        ffn_free(&layer.ffn);
    }
    return right;
}

/* Recorded rows, like an expert, belong to one layer. The survey is last because it can be long. */
/* 0 unless each layer has one dense FFN: a mixture's files do not all say how many experts run. */
static size_t count_dense_layers(const site_list *sites) {
    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i].role != ROLE_DENSE) return 0;
    return sites->count;
}

static bool measure(const struct options *options, const checkpoint *model, const site_list *sites,
                    const model_layer *layer) {
    const struct model_options *chosen = &options->model;
    const bool one_layer = chosen->has_layer || chosen->input || chosen->expert;
    const inputs x = sample_inputs(options, layer->ffn.tensors.d_model);
    report_machine(options);
    print_choice(layer);
    if (layer->ffn.tensors.down_norm)
        report_warning("the tables leave out %s; --output applies it",
                       layer->ffn.tensors.down_norm->name);
    if (!x.recorded)
        report_line("Inputs: synthetic, from a standard normal; --input takes recorded rows");
    answer_for_model((struct preset){"this model", .layers = count_dense_layers(sites)});
    bool right = time_inference(options, &layer->ffn.config, &layer->ffn.desc);
    right &= report_quantisation(options, &layer->ffn, &x);
    begin_survey(&x);
    right &=
        one_layer ? survey_layer(options, layer, &x) : survey_all_layers(options, model, sites);
    free(x.values);
    return right;
}

bool model_mode(const struct options *options) {
    checkpoint model;
    site_list sites;
    model_layer layer = {0};
    bool right = true;
    if (options->model.list && options->model.input) die("--list does not go with --input");
    if ((options->model.pack || options->model.bf16_activations ||
         options->model.int8_activations) &&
        !options->model.output)
        die("--pack, --bf16-activations and --int8-activations need --output; the tables show "
            "every way to run");
    if (!checkpoint_open(options->model.path, &model)) die("%s", last_refusal());
    if (!sites_find(&model, &sites)) give_up(options, &model);
    if (options->model.list) {
        list_layers(&model, &sites);
        if (model.parts.missing) report_warning("shards missing: %zu", model.parts.missing);
    } else {
        if (!choose_layer(options, &model, &sites, &layer)) give_up(options, &model);
        record_choice(options, &layer);
        report_warnings(&layer);
        if (options->model.output)
            apply(options, &model, &layer);
        else
            right = measure(options, &model, &sites, &layer);
    }
    ffn_free(&layer.ffn);
    sites_free(&sites);
    checkpoint_close(&model);
    return right;
}
