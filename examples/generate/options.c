#include "options.h"

#include "refusal.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_STEPS = 64, MAX_NUMBER = 1 << 30 };

static const char usage[] =
    "Usage: swiglu-generate MODEL.gguf --ids 1,291 [options]\n"
    "Continues a prompt greedily with a Llama-architecture model. Speeds go to stderr.\n\n"
    "  --ids LIST          the prompt's token ids, separated by commas or spaces\n"
    "  --steps N           how many tokens to add (default 64)\n"
    "  --print-ids         print only the new ids, instead of the text\n"
    "  --ignore-eos        go on past the end-of-text token\n"
    "  --logits FILE       write the logits of every position that ran, as rows of raw f32\n"
    "  --fast              pack, and round activations wherever the weights gain from it\n"
    "  --pack              repack the weights at load, instead of borrowing the file's\n"
    "  --bf16-activations  round the inputs of bf16 matrices to bf16\n"
    "  --int8-activations  round the inputs of quantised matrices to 8 bits\n"
    "  --threads N         (default: the CPUs that the process may use)\n"
    "  --help, --version\n\n"
    "It has no tokenizer. Either of these prints a text's ids in a form that --ids takes:\n"
    "  llama-tokenize -m MODEL.gguf --ids --log-disable -p 'Once upon a time'\n"
    "  python3 -c \"from transformers import AutoTokenizer as T; \\\n"
    "    print(T.from_pretrained('NAME_OR_FOLDER').encode('Once upon a time'))\"\n";

static bool parse_number(const char *flag, const char *text, int min, int max, size_t *number) {
    char *end = NULL;
    *number = strtoull(text, &end, 10);
    return (isdigit((unsigned char)*text) && !*end && *number >= (size_t)min &&
            *number <= (size_t)max) ||
           REFUSE("%s takes whole numbers from %d to %d, not \"%s\"", flag, min, max, text);
}

/* Also takes a list as Python prints it, and what --print-ids wrote. */
static bool parse_ids(char *list, options *chosen) {
    static const char separators[] = ", \t\r\n[]";
    free(chosen->ids);
    chosen->id_count = 0;
    chosen->ids = allocate_or_refuse(strlen(list), sizeof *chosen->ids);
    if (!chosen->ids) return false;
    for (const char *id = strtok(list, separators); id; id = strtok(NULL, separators))
        if (!parse_number("--ids", id, 0, MAX_NUMBER, &chosen->ids[chosen->id_count++]))
            return REFUSE("%s; --help says how to get a text's ids", last_refusal());
    return true;
}

static bool parse_flag(int flag, options *chosen) {
    size_t threads = 0;
    switch (flag) {
    case 'i': return parse_ids(optarg, chosen);
    case 's': return parse_number("--steps", optarg, 1, MAX_NUMBER, &chosen->steps);
    case 'n': chosen->print_ids = true; return true;
    case 'e': chosen->ignore_eos = true; return true;
    case 'l': chosen->logits = optarg; return true;
    case 'f': chosen->settings.fast = true; return true;
    case 'p': chosen->settings.pack = true; return true;
    case 'b': chosen->settings.bf16_activations = true; return true;
    case '8': chosen->settings.int8_activations = true; return true;
    case 't':
        if (!parse_number("--threads", optarg, 0, SWIGLU_MAX_THREADS, &threads)) return false;
        chosen->settings.threads = (int)threads;
        return true;
    case 'h': printf("%s", usage); exit(EXIT_SUCCESS);
    case 'v': puts("swiglu-generate " SWIGLU_VERSION); exit(EXIT_SUCCESS);
    default: return REFUSE("--help lists the options"); /* getopt has named the fault */
    }
}

bool parse_options(int argc, char **argv, options *chosen) {
    static const struct option flags[] = {
        {"ids", required_argument, NULL, 'i'},
        {"steps", required_argument, NULL, 's'},
        {"print-ids", no_argument, NULL, 'n'},
        {"ignore-eos", no_argument, NULL, 'e'},
        {"logits", required_argument, NULL, 'l'},
        {"pack", no_argument, NULL, 'p'},
        {"bf16-activations", no_argument, NULL, 'b'},
        {"int8-activations", no_argument, NULL, '8'},
        {"threads", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {"fast", no_argument, NULL, 'f'},
        {0},
    };
    *chosen = (options){.steps = DEFAULT_STEPS};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;)
        if (!parse_flag(flag, chosen)) return false;
    if (optind == argc) return REFUSE("name a GGUF file; --help says more");
    if (optind + 1 < argc) return REFUSE("unexpected argument \"%s\"", argv[optind + 1]);
    chosen->model = argv[optind];
    if (chosen->logits && is_same_file(chosen->logits, chosen->model))
        return REFUSE("--logits would overwrite the model");
    return chosen->id_count > 0 ||
           REFUSE("give the prompt's token ids, as in --ids 1,291; --help says how to get them");
}
