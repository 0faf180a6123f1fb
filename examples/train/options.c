#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "../must.h"

#define ACTIVATION_NAMES "swiglu, geglu, reglu, glu (gated); silu, gelu, relu (plain)"

static const char usage[] =
    "Usage: swiglu-train [OPTION]... FILE\n"
    "Trains small byte-level language models of equal size on a text file, from one seed, and\n"
    "compares their loss on its last tenth. A megabyte of text or more is best.\n"
    "\n"
    "  --activation NAME[,NAME...]\n"
    "                      one model: a name for all its blocks, or one for each block. Repeat\n"
    "                      the flag for more models (default: swiglu, then geglu, then gelu)\n"
    "                      " ACTIVATION_NAMES "\n"
    "  --blocks N          residual blocks (default: as many as a list names, or else 4)\n"
    "  --steps N           optimiser steps for each model (3000)\n"
    "  --tokens N          bytes predicted in each step (256)\n"
    "  --learning-rate X   the peak, from which it falls to zero along a cosine (0.002)\n"
    "  --warmup N          steps to reach the peak (a twentieth of the steps)\n"
    "  --clip X            the largest norm of the gradient (1)\n"
    "  --alarm X           warn when a hidden value's magnitude passes this (1000)\n"
    "  --seed N            for the weights and the batches (1)\n"
    "  --threads N         0 is one for each usable CPU (0). The results do not depend on it\n"
    "  --mixed-precision   multiply in bf16 where the CPU does that faster; the rest stays in f32\n"
    "  --csv FILE          write the curves, one row for each model and step\n"
    "  --help, --version\n";

static const struct option flags[] = {{"activation", required_argument, NULL, 'a'},
                                      {"blocks", required_argument, NULL, 'b'},
                                      {"steps", required_argument, NULL, 's'},
                                      {"tokens", required_argument, NULL, 't'},
                                      {"learning-rate", required_argument, NULL, 'l'},
                                      {"warmup", required_argument, NULL, 'w'},
                                      {"clip", required_argument, NULL, 'c'},
                                      {"alarm", required_argument, NULL, 'A'},
                                      {"seed", required_argument, NULL, 'S'},
                                      {"threads", required_argument, NULL, 'T'},
                                      {"mixed-precision", no_argument, NULL, 'm'},
                                      {"csv", required_argument, NULL, 'C'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'V'},
                                      {0}};

static const struct activation {
    const char *name;
    swiglu_form form;
    swiglu_function function;
} activations[] = {{"swiglu", SWIGLU_GATED, SWIGLU_SWISH}, {"geglu", SWIGLU_GATED, SWIGLU_GELU},
                   {"reglu", SWIGLU_GATED, SWIGLU_RELU},   {"glu", SWIGLU_GATED, SWIGLU_SIGMOID},
                   {"silu", SWIGLU_PLAIN, SWIGLU_SWISH},   {"gelu", SWIGLU_PLAIN, SWIGLU_GELU},
                   {"relu", SWIGLU_PLAIN, SWIGLU_RELU}};

static const struct activation *find_activation(const char *name, size_t length) {
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++) {
        if (strlen(activations[i].name) == length &&
            strncasecmp(activations[i].name, name, length) == 0)
            return &activations[i];
    }
    die("--activation: '%.*s' is none of " ACTIVATION_NAMES, (int)length, name);
}

static void add_model(options *chosen, const char *list) {
    if (chosen->model_count == MAX_MODELS) die("--activation: the limit is %d models", MAX_MODELS);
    chosen->names[chosen->model_count] = list;
    model_plan *plan = &chosen->plans[chosen->model_count++];
    do {
        if (plan->block_count == MAX_BLOCKS)
            die("--activation: the limit is %d blocks", MAX_BLOCKS);
        list += strspn(list, " ");
        const size_t length = strcspn(list, ",");
        const struct activation *found = find_activation(list, length);
        plan->forms[plan->block_count] = found->form;
        plan->functions[plan->block_count++] = found->function;
        list += length;
    } while (*list++ == ',');
}

/* Gives every model the same number of blocks, and so of parameters. 0 lets the lists decide. */
static void settle_blocks(options *chosen, size_t blocks) {
    for (size_t m = 0; m < chosen->model_count && blocks == 0; m++)
        if (chosen->plans[m].block_count > 1) blocks = chosen->plans[m].block_count;
    if (blocks == 0) blocks = 4;
    for (size_t m = 0; m < chosen->model_count; m++) {
        model_plan *plan = &chosen->plans[m];
        if (plan->block_count > 1 && plan->block_count != blocks)
            die("--activation %s names %zu blocks, but the models have %zu", chosen->names[m],
                plan->block_count, blocks);
        for (; plan->block_count < blocks; plan->block_count++) {
            plan->forms[plan->block_count] = plan->forms[0];
            plan->functions[plan->block_count] = plan->functions[0];
        }
    }
}

static double positive(const char *flag) {
    char *end = NULL;
    const double value = strtod(optarg, &end);
    if (*end || !(value > 0)) die("--%s needs a number above zero, not '%s'", flag, optarg);
    return value;
}

static size_t whole(const char *flag, size_t least, size_t most) {
    char *end = NULL;
    const double value = strtod(optarg, &end);
    if (end == optarg || *end || value != floor(value) || value < (double)least ||
        value > (double)most)
        die("--%s needs a whole number from %zu to %zu, not '%s'", flag, least, most, optarg);
    return (size_t)value;
}

void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) die("cannot write the output: %s", strerror(errno));
}

void parse_options(int argc, char **argv, options *chosen) {
    *chosen = (options){.steps = 3000,
                        .warmup = SIZE_MAX,
                        .tokens = 256,
                        .learning_rate = 0.002,
                        .clip = 1,
                        .alarm = 1000,
                        .seed = 1};
    size_t blocks = 0;
    for (int key = 0, index = 0; (key = getopt_long(argc, argv, "h", flags, &index)) != -1;) {
        const char *flag = flags[index].name;
        switch (key) {
        case 'a': add_model(chosen, optarg); break;
        case 'b': blocks = whole(flag, 1, MAX_BLOCKS); break;
        case 's': chosen->steps = whole(flag, 1, 1000000000); break;
        case 't': chosen->tokens = whole(flag, 1, 65536); break;
        case 'l': chosen->learning_rate = positive(flag); break;
        case 'w': chosen->warmup = whole(flag, 0, 1000000000); break;
        case 'c': chosen->clip = positive(flag); break;
        case 'A': chosen->alarm = positive(flag); break;
        case 'S': chosen->seed = whole(flag, 0, UINT32_MAX); break;
        case 'T': chosen->threads = (int)whole(flag, 0, SWIGLU_MAX_THREADS); break;
        case 'm': chosen->mixed_precision = true; break;
        case 'C': chosen->csv_path = optarg; break;
        case 'h':
            fputs(usage, stdout);
            flush_output();
            exit(EXIT_SUCCESS);
        case 'V':
            puts("swiglu-train " SWIGLU_VERSION);
            flush_output();
            exit(EXIT_SUCCESS);
        default: die("see swiglu-train --help");
        }
    }
    if (argc - optind != 1) die("name one text file; see swiglu-train --help");
    chosen->text_path = argv[optind];
    if (chosen->warmup == SIZE_MAX) chosen->warmup = chosen->steps / 20;
    if (chosen->model_count == 0) {
        add_model(chosen, "swiglu");
        add_model(chosen, "geglu");
        add_model(chosen, "gelu");
    }
    settle_blocks(chosen, blocks);
}
