#include "names.h"

#include <stdio.h>
#include <string.h>
#include <swiglu.h>

enum { LINE_WIDTH = 80 };

const struct preset presets[] = {
    {"stories260k", 64, 172, 5, 0},        {"smollm2-135m", 576, 1536, 30, 0},
    {"qwen2.5-0.5b", 896, 4864, 24, 0},    {"qwen3-0.6b", 1024, 3072, 28, 0},
    {"gemma3-1b", 1152, 6912, 26, 0},      {"llama3.2-1b", 2048, 8192, 16, 0},
    {"llama2-7b", 4096, 11008, 32, 0},     {"llama3-8b", 4096, 14336, 32, 0},
    {"llama3-70b", 8192, 28672, 80, 0},    {"qwen3-30b-expert", 2048, 768, 48, 8},
    {"gpt-oss-expert", 2880, 2880, 24, 4}, {0}};

const char *const suite_names[] = {
    "kernels",         "gating",  "layer",     "inference", "experts",
    "training",        "monitor", "memory",    "adapters",  "backward",
    "expert-backward", "threads", "attention", "all",       NULL};

const char *const contender_names[] = {"borrowed",
                                       "borrowed-bf16",
                                       "borrowed-int8",
                                       "borrowed-mixed",
                                       "packed",
                                       "packed-bf16",
                                       "packed-int8",
                                       "packed-mixed",
                                       "peers",
                                       "openblas",
                                       "mkl",
                                       "mkl-packed",
                                       "ggml",
                                       "ggml-repacked",
                                       "ik",
                                       "ik-repacked",
                                       "blas",
                                       "blas-recompute",
                                       "blas-products",
                                       "builtin",
                                       "builtin-recompute",
                                       "builtin-mixed",
                                       NULL};

int next_supported_type(int type) {
    while (++type <= SWIGLU_I8_GROUPED)
        if (swiglu_describe_type((swiglu_type)type).supported) return type;
    return -1;
}

static const char usage[] =
    "Usage: swiglu-bench [OPTION]...\n"
    "Times the gated feed-forward layer on this machine. With no options it takes\n"
    "about a minute. A LIST has commas: --tokens 1,16,512.\n"
    "\n"
    "What to time:\n"
    "  --suite LIST        default: kernels,gating,layer,inference; or just\n"
    "                      inference if --type or --only is given\n"
    "  --preset LIST       real models' shapes\n"
    "  --d-model N         another shape: the width of a token\n"
    "  --hidden N          and its hidden units (default: 8/3 of it, rounded up to 256)\n"
    "  --tokens LIST       batch sizes\n"
    "  --type LIST         weight types, for the suites on packed layers\n"
    "  --bf16-values       f32 and f16 weights as if converted from a bf16 checkpoint\n"
    "  --only LIST         contenders, for inference, experts, training, memory\n"
    "                      and adapters\n"
    "  --experts N         for the two suites on experts (default: 128)\n"
    "  --active-experts N  of which a token uses this many (default: 8)\n"
    "  --heads H,C,W       for the attention suite: heads, cache heads and their width\n"
    "                      (default: 32,4,128). --type is then the cache's\n"
    "  --rows LIST         of that cache (default: 4096)\n"
    "\n"
    "How:\n"
    "  --threads N         default: OMP_NUM_THREADS, or every CPU\n"
    "  --seconds S         time for each row (default: 0.1)\n"
    "  --rounds N          but at least this many samples (default: 5)\n"
    "  --rotate-mb N       copy the weights until they fill this, so that they come\n"
    "                      from memory (default: 320, or four times the L3 cache)\n"
    "  --json              JSON on stdout; the tables move to stderr\n"
    "  --help, --version\n"
    "\n"
    "A real checkpoint:\n"
    "  --model PATH        safetensors or GGUF: a file, any shard, or the folder\n"
    "  --list              show its layers\n"
    "  --layer N           which one to run\n"
    "  --expert N|shared   which expert of it\n"
    "  --activation NAME   silu, gelu, gelu-tanh, relu, relu2, sigmoid, quick-gelu,\n"
    "                      gpt-oss or deepseek-v4 (default: what the checkpoint says,\n"
    "                      else a guess and a warning)\n"
    "  --layout NAME       of a fused matrix: gate-first, up-first or interleaved\n"
    "  --input FILE        rows of raw little-endian f32 to measure on\n"
    "  --output FILE       only apply the layer to the input, and write the rows here\n"
    "  --pack              apply it packed\n"
    "  --bf16-activations  apply it in the bf16 arithmetic\n"
    "  --int8-activations  apply it in the 8-bit arithmetic\n";

static void print_word(const char *word, size_t *column) {
    if (*column + 1 + strlen(word) >= LINE_WIDTH) *column = (size_t)printf("\n ") - 1;
    *column += (size_t)printf(" %s", word);
}

static size_t print_heading(const char *heading) {
    printf("\n%s:", heading);
    return LINE_WIDTH;
}

void print_usage(void) {
    fputs(usage, stdout);
    size_t column = print_heading("Suites");
    for (const char *const *name = suite_names; *name; name++) print_word(*name, &column);
    column = print_heading("Presets");
    for (const struct preset *preset = presets; preset->name; preset++)
        print_word(preset->name, &column);
    column = print_heading("Types");
    for (int type = -1; (type = next_supported_type(type)) >= 0;)
        print_word(swiglu_describe_type((swiglu_type)type).name, &column);
    print_word("all", &column);
    column = print_heading("Contenders");
    for (const char *const *name = contender_names; *name; name++) print_word(*name, &column);
    putchar('\n');
}
