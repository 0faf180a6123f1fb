#include "answers.h"

#include "report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static struct preset own_model;

void answer_for_model(struct preset model) { own_model = model; }

static json_object *member(json_object *row, const char *key) {
    return json_object_object_get(row, key);
}

static double number(json_object *row, const char *key) {
    return json_object_get_double(member(row, key));
}

static const char *text(json_object *row, const char *key) {
    return json_object_get_string(member(row, key));
}

static bool same_values(json_object *a, json_object *b, const char *key) {
    return json_object_equal(member(a, key), member(b, key));
}

static bool same_shape(json_object *a, json_object *b) {
    return same_values(a, b, "d_model") && same_values(a, b, "d_hidden");
}

/* The range of one pass's times over GELU's. Noisy ratios are left out. */
static void describe_pass(bool backward, char *to, size_t size) {
    double least = INFINITY, most = 0;
    json_object *row;
    for (size_t i = 0; (row = reported_row("layer", i)); i++) {
        const bool has_backward = strcmp(text(row, "pass"), "forward") != 0;
        if (has_backward != backward || strcmp(text(row, "contender"), "separate") != 0 ||
            is_marked_noisy(row, "time_over_gelu"))
            continue;
        least = fmin(least, number(row, "time_over_gelu"));
        most = fmax(most, number(row, "time_over_gelu"));
    }
    if (most == 0)
        snprintf(to, size, "too noisy to tell");
    else if (most - least < 0.005)
        snprintf(to, size, "%.2fx", most);
    else
        snprintf(to, size, "%.2fx to %.2fx", least, most);
}

static void answer_gelu(void) {
    if (!reported_row("layer", 0)) return;
    char passes[2][64];
    for (int i = 0; i < 2; i++) describe_pass(i, passes[i], sizeof passes[i]);
    report_line("\nSwiGLU's time over that of a GELU FFN with as many parameters:");
    report_line("  forward, %s; with backward, %s", passes[0], passes[1]);
}

static const struct preset *model_of(json_object *row) {
    const size_t d_model = (size_t)number(row, "d_model"),
                 d_hidden = (size_t)number(row, "d_hidden");
    if (own_model.name) return own_model.layers ? &own_model : NULL;
    for (const struct preset *p = presets; p->name; p++)
        if (p->d_model == d_model && p->d_hidden == d_hidden) return p;
    return NULL;
}

/* Starts the lines of one shape, and gives how many of its rows' runs make a token. */
static double introduce_model(json_object *row) {
    const struct preset *model = model_of(row);
    const double active = number(row, "active_experts");
    if (!model || (active && active != (double)model->active_experts)) {
        report_line("\nTokens a second through one %slayer of %.0f x %.0f, with .fast:",
                    active ? "mixture " : "", number(row, "d_model"), number(row, "d_hidden"));
        return 1;
    }
    report_line("\nTokens a second through all %zu FFN layers of %s, with .fast; attention and the "
                "output head take more time:",
                model->layers, model->name);
    return (double)(model->layers * (active || !model->active_experts ? 1 : model->active_experts));
}

/* A table's rows come by shape, then by type, then by batch. */
static void answer_speeds(const char *table) {
    json_object *row, *last = NULL;
    double runs = 1;
    char line[1024] = "";
    for (size_t i = 0; (row = reported_row(table, i)); i++) {
        if (!json_object_get_boolean(member(row, "fast"))) continue;
        const bool new_shape = !last || !same_shape(row, last);
        const bool new_type = new_shape || !same_values(row, last, "type");
        if (new_type && last) report_line("%s", line);
        if (new_shape) runs = introduce_model(row);
        if (new_type) snprintf(line, sizeof line, "  %-10s", text(row, "type"));
        const size_t used = strlen(line);
        const double speed = number(row, "tokens_per_second") / runs;
        snprintf(line + used, sizeof line - used, "%s %.*f at batch %.0f", new_type ? "" : ",",
                 speed < 100, speed, number(row, "tokens"));
        last = row;
    }
    if (last) report_line("%s", line);
}

static bool lacks_a_peer(const char *table) {
    json_object *row;
    for (size_t i = 0; (row = reported_row(table, i)); i++)
        if (!member(row, "best_peer")) return true;
    return false;
}

void report_answers(void) {
    answer_gelu();
    answer_speeds("inference");
    answer_speeds("experts");
    if (lacks_a_peer("inference") || lacks_a_peer("experts"))
        report_line(
            "\n\"vs peer\" is empty where no peer ran. OpenBLAS runs only dense F32 layers; "
            "docs/benchmark.md says how to build in ggml and others, and --only must allow "
            "them.");
    if (showed_a_noisy_ratio())
        report_line("\nA ratio with a ? had a noisy time on either side. Close other programs, or "
                    "raise --seconds and --rounds.");
}
