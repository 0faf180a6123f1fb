#include "options.h"

#include "names.h"
#include "race.h"

#include <ctype.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif

enum { MAX_SIZE = 1 << 20, MAX_EXPERTS = 4096, MAX_SECONDS = 3600, USAGE_STATUS = 2 };

enum {
    SUITE = 256,
    PRESET,
    HEADS,
    ROWS,
    D_MODEL,
    HIDDEN,
    TOKENS,
    TYPE,
    ONLY,
    EXPERTS,
    ACTIVE_EXPERTS,
    THREADS,
    SECONDS,
    ROUNDS,
    ROTATE_MB,
    BF16_VALUES,
    JSON,
    HELP,
    VERSION,
    MODEL,
    /* These need --model. */
    LIST,
    LAYER,
    EXPERT,
    ACTIVATION,
    LAYOUT,
    INPUT,
    OUTPUT,
    PACK,
    BF16_ACTIVATIONS,
    INT8_ACTIVATIONS
};

static const struct option flags[] = {{"suite", required_argument, NULL, SUITE},
                                      {"preset", required_argument, NULL, PRESET},
                                      {"d-model", required_argument, NULL, D_MODEL},
                                      {"hidden", required_argument, NULL, HIDDEN},
                                      {"tokens", required_argument, NULL, TOKENS},
                                      {"type", required_argument, NULL, TYPE},
                                      {"only", required_argument, NULL, ONLY},
                                      {"heads", required_argument, NULL, HEADS},
                                      {"rows", required_argument, NULL, ROWS},
                                      {"experts", required_argument, NULL, EXPERTS},
                                      {"active-experts", required_argument, NULL, ACTIVE_EXPERTS},
                                      {"threads", required_argument, NULL, THREADS},
                                      {"seconds", required_argument, NULL, SECONDS},
                                      {"rounds", required_argument, NULL, ROUNDS},
                                      {"rotate-mb", required_argument, NULL, ROTATE_MB},
                                      {"bf16-values", no_argument, NULL, BF16_VALUES},
                                      {"json", no_argument, NULL, JSON},
                                      {"help", no_argument, NULL, HELP},
                                      {"version", no_argument, NULL, VERSION},
                                      {"model", required_argument, NULL, MODEL},
                                      {"list", no_argument, NULL, LIST},
                                      {"layer", required_argument, NULL, LAYER},
                                      {"expert", required_argument, NULL, EXPERT},
                                      {"activation", required_argument, NULL, ACTIVATION},
                                      {"layout", required_argument, NULL, LAYOUT},
                                      {"input", required_argument, NULL, INPUT},
                                      {"output", required_argument, NULL, OUTPUT},
                                      {"pack", no_argument, NULL, PACK},
                                      {"bf16-activations", no_argument, NULL, BF16_ACTIVATIONS},
                                      {"int8-activations", no_argument, NULL, INT8_ACTIVATIONS},
                                      {0}};

_Noreturn static void exit_with_hint(void) {
    fputs("Try 'swiglu-bench --help'.\n", stderr);
    exit(USAGE_STATUS);
}

__attribute__((format(printf, 1, 2))) _Noreturn static void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("swiglu-bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit_with_hint();
}

static size_t parse_number(const char *flag, const char *text, size_t least, size_t most) {
    char *end = NULL;
    unsigned long long value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
        refuse("--%s takes a whole number from %zu to %zu, not '%s'", flag, least, most, text);
    return value;
}

static double parse_seconds(const char *text) {
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= MAX_SECONDS))
        refuse("--seconds takes a number from 0 to %d, not '%s'", MAX_SECONDS, text);
    return value;
}

static size_t next_slot(const char *flag, size_t *count) {
    if (*count == MAX_LIST) refuse("--%s takes at most %d values", flag, MAX_LIST);
    return (*count)++;
}

static void add_number(struct number_list *list, const char *flag, size_t value) {
    list->values[next_slot(flag, &list->count)] = value;
}

static void add_name(struct name_list *list, const char *flag, const char *text,
                     const char *const *known) {
    while (*known && strcasecmp(*known, text) != 0) known++;
    if (!*known) refuse("--%s does not know '%s'", flag, text);
    list->values[next_slot(flag, &list->count)] = *known;
}

static void add_preset(struct options *options, const char *text) {
    const struct preset *preset = presets;
    while (preset->name && strcasecmp(preset->name, text) != 0) preset++;
    if (!preset->name) refuse("--preset does not know '%s'", text);
    add_number(&options->d_model, "preset", preset->d_model);
    add_number(&options->d_hidden, "preset", preset->d_hidden);
}

static void add_types(struct number_list *types, const char *text) {
    size_t count_before = types->count;
    for (int type = -1; (type = next_supported_type(type)) >= 0;)
        if (!strcasecmp(text, "all") ||
            !strcasecmp(text, swiglu_describe_type((swiglu_type)type).name))
            add_number(types, "type", (size_t)type);
    if (types->count == count_before) refuse("--type does not support '%s'", text);
}

static void add_items(struct options *options, const struct option *flag, char *text) {
    const char *name = flag->name;
    for (char *item = NULL; (item = strsep(&text, ","));) {
        item += strspn(item, " ");
        switch (flag->val) {
        case SUITE: add_name(&options->suites, name, item, suite_names); break;
        case ONLY: add_name(&options->only, name, item, contender_names); break;
        case PRESET: add_preset(options, item); break;
        case HEADS:
            add_number(&options->heads, name, parse_number(name, item, 1, MAX_EXPERTS));
            break;
        case ROWS: add_number(&options->rows, name, parse_number(name, item, 1, MAX_SIZE)); break;
        case TYPE: add_types(&options->types, item); break;
        default: add_number(&options->tokens, name, parse_number(name, item, 1, MAX_SIZE));
        }
    }
}

/* What only the parser needs to remember. */
struct parser {
    struct options options;
    size_t d_model, d_hidden;
    const char *needs_model, *excludes_model; /* a flag's name */
};

static void apply_model_flag(struct model_options *model, const struct option *flag,
                             const char *text) {
    switch (flag->val) {
    case MODEL: model->path = text; break;
    case LIST: model->list = true; break;
    case EXPERT: model->expert = text; break;
    case ACTIVATION: model->activation = text; break;
    case LAYOUT: model->layout = text; break;
    case INPUT: model->input = text; break;
    case OUTPUT: model->output = text; break;
    case PACK: model->pack = true; break;
    case BF16_ACTIVATIONS: model->bf16_activations = true; break;
    case INT8_ACTIVATIONS: model->int8_activations = true; break;
    default: model->layer = parse_number(flag->name, text, 0, MAX_SIZE); model->has_layer = true;
    }
}

static void apply_flag(struct parser *parser, const struct option *flag, char *text) {
    struct options *options = &parser->options;
    const char *name = flag->name;
    int id = flag->val;
    if (id > MODEL) parser->needs_model = name;
    if (id <= HIDDEN || id == EXPERTS || id == ACTIVE_EXPERTS || id == BF16_VALUES)
        parser->excludes_model = name;
    switch (id) {
    case SUITE:
    case PRESET:
    case HEADS:
    case ROWS:
    case TOKENS:
    case TYPE:
    case ONLY: add_items(options, flag, text); break;
    case D_MODEL: parser->d_model = parse_number(name, text, 1, MAX_SIZE); break;
    case HIDDEN: parser->d_hidden = parse_number(name, text, 1, MAX_SIZE); break;
    case EXPERTS: options->experts = parse_number(name, text, 1, MAX_EXPERTS); break;
    case ACTIVE_EXPERTS: options->active_experts = parse_number(name, text, 1, MAX_EXPERTS); break;
    case THREADS: options->threads = (int)parse_number(name, text, 0, SWIGLU_MAX_THREADS); break;
    case SECONDS: options->seconds = parse_seconds(text); break;
    case ROUNDS: options->rounds = parse_number(name, text, 1, MAX_ROUNDS); break;
    case ROTATE_MB: options->rotate_bytes = parse_number(name, text, 0, MAX_SIZE) * 1000000; break;
    case BF16_VALUES: options->bf16_values = true; break;
    case JSON: options->json = true; break;
    case HELP: print_usage(); exit(0);
    case VERSION: puts("swiglu-bench " SWIGLU_VERSION); exit(0);
    default: apply_model_flag(&options->model, flag, text);
    }
}

static void check_combinations(const struct parser *parser) {
    const struct model_options *model = &parser->options.model;
    if (!model->path && parser->needs_model) refuse("--%s needs --model", parser->needs_model);
    if (model->path && parser->excludes_model)
        refuse("--%s does not go with --model", parser->excludes_model);
    if (model->output && !model->input) refuse("--output needs --input");
    if (parser->options.d_model.count && (parser->d_model || parser->d_hidden))
        refuse("--preset does not go with --d-model or --hidden");
    if (parser->d_hidden && !parser->d_model) refuse("--hidden needs --d-model");
    const struct number_list *heads = &parser->options.heads;
    if (heads->count && (heads->count != 3 || heads->values[0] % heads->values[1]))
        refuse(
            "--heads takes the heads, cache heads that divide them, and a width, as in 32,4,128");
    if (parser->options.active_experts > parser->options.experts)
        refuse("--active-experts %zu is more than the %zu experts", parser->options.active_experts,
               parser->options.experts);
}

/* The library never takes more threads than there are CPUs, so the peers must not either. */
static int usable_threads(int asked) {
#ifdef _OPENMP
    int most = omp_get_num_procs(), threads = asked ? asked : omp_get_max_threads();
    const char *reason = "there are no more CPUs";
#else
    int most = 1, threads = asked ? asked : 1;
    const char *reason = "this build has no OpenMP";
#endif
    if (asked > most)
        fprintf(stderr, "Warning: using %d of the %d threads: %s\n", most, asked, reason);
    return threads < most ? threads : most;
}

static size_t default_rotate_bytes(void) {
    long least = 320000000, caches = 4 * sysconf(_SC_LEVEL3_CACHE_SIZE);
    return (size_t)(caches > least ? caches : least);
}

static void fill_defaults(struct parser *parser) {
    struct options *options = &parser->options;
    options->threads = usable_threads(options->threads);
    options->heads = list_or(options->heads, (struct number_list){3, {32, 4, 128}});
    if (!options->active_experts)
        options->active_experts = options->experts < 8 ? options->experts : 8;
    if (!parser->d_model) return;
    size_t d_hidden =
        parser->d_hidden ? parser->d_hidden : swiglu_hidden_dim(parser->d_model, 256, 0);
    add_number(&options->d_model, "d-model", parser->d_model);
    add_number(&options->d_hidden, "hidden", d_hidden);
}

struct options parse_options(int argc, char **argv) {
    struct parser parser = {
        .options = {
            .experts = 128, .seconds = 0.1, .rounds = 5, .rotate_bytes = default_rotate_bytes()}};
    for (int id = 0, index = 0; (id = getopt_long(argc, argv, "h", flags, &index)) != -1;) {
        if (id == '?') exit_with_hint();
        apply_flag(&parser, &flags[id == 'h' ? HELP - SUITE : index], optarg);
    }
    if (optind < argc) refuse("unexpected argument '%s'", argv[optind]);
    check_combinations(&parser);
    fill_defaults(&parser);
    return parser.options;
}

bool is_listed(const struct name_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (!strcmp(list->values[i], name)) return true;
    return false;
}
