/* What llama.cpp's src/models computes for each GGUF architecture, and the keys that it reads. */
#include "refusal.h"
#include "sources.h"
#include "text.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    CLAMPS_BEFORE = 1, /* its swiglu_clamp keys limit the gate */
    CLAMPS_AFTER = 2,  /* they limit the gate's function */
    ONE_CLAMP = 4,     /* the routed experts' limits serve all FFNs, unless they have their own */
    NAMES_ACTIVATION = 8
};

enum { GEMMA3N_SPARSE_LAYERS = 10 };

typedef struct family {
    const char *architectures;
    const char *gated, *plain; /* the activation of each form that it has */
    unsigned traits;
} family;

static const family families[] = {
    {"afmoe arctic arwkv7 baichuan bailingmoe bailingmoe2 beam bitnet chameleon chatglm "
     "clover_moe cogvlm cohere2 cohere2moe command-r dbrx deci deepseek deepseek2 deepseek2-ocr "
     "deepseek32 domynedge dots1 dots3note dream eagle3 ernie4_5 ernie4_5-moe eurobert exaone "
     "exaone-moe exaone4 falcon-h1 flint glm-dsa glm4 glm4moe granite granite_swa granitehybrid "
     "granitemoe graniteswitch grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 "
     "internlm2 jais jamba k2-horizon kimi-linear kolibri1 laguna lfm2 lfm2moe lfm3 limite llada "
     "llada-moe llama llama-embed llama4 maincoder maion-coder mellum metis16 mimo2 minicpm "
     "minicpm3 minimax-01 minimax-m2 mistral-large4 mistral3 mistral4 moshi muse-glimmer "
     "muse-spark nanbeige neo-bert nomic-bert olmo olmo2 olmoe openelm orion paddleocr "
     "pangu-embedded phi3 phimoe plamo plamo2 plamo3 qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 "
     "qwen35moe qwen3moe qwen3next qwen3tts qwen3vl qwen3vlmoe qwen4exp refact rnd1 rwkv6qwen2 "
     "seed_oss sensenova_u1 smollm3 stablelm talkie vllm-decision2 xing4_0 xverse zaya1 zonos3",
     "silu", NULL, 0},
    {"deepseek4 deepseek41 glm5-next", "silu", NULL, CLAMPS_BEFORE | ONE_CLAMP},
    {"hy_v4 maple ricursive", "silu", NULL, CLAMPS_BEFORE},
    {"step35 bailingmoe3", "silu", NULL, CLAMPS_AFTER},
    {"dflash", "silu", NULL, CLAMPS_BEFORE | ONE_CLAMP | NAMES_ACTIVATION},
    {"modern-bert", "gelu", NULL, NAMES_ACTIVATION},
    {"gemma gemma2 gemma3 gemma3n gemma4 gemma4-assistant gemma-embedding gemma-embedding2 grok "
     "jina-bert-v2 spark2_5",
     "gelu-tanh", NULL, 0},
    {"t5 t5encoder", "gelu-tanh", "relu", 0},
    {"gpt2 phi2 bloom codeshell starcoder starcoder2 jina-bert-v3 nomic-bert-moe kokoro pockettts",
     NULL, "gelu-tanh", 0},
    /* llama.cpp approximates the GELU of the first four, which were trained with the exact one. */
    {"bert falcon gptneox mpt tiny-voca", NULL, "gelu", 0},
    {"clef", "silu", "gelu", 0},
    {"gpt-oss minimax-m3", "gpt-oss", NULL, 0},
    {"smallthinker", "relu", NULL, 0},
    {"arcee jais2 nemotron nemotron_h nemotron_h_moe plm", NULL, "relu2", 0},

    /* The library lacks these, and set_activation says so. */
    {"apertus", NULL, "xielu", 0},
    {"inkling2 inkling2_loop kimi-k3 kimi-k31", "situ", NULL, 0},
};

typedef struct reading {
    const recipe_query *query;
    const gguf_metadata *keys;
    char architecture[64];
    const family *family; /* null for an unknown architecture */
    char key[128];        /* the last that was looked up */
} reading;

static const gguf_entry *find(reading *r, const char *ending) {
    (void)snprintf(r->key, sizeof r->key, "%s.%s", r->architecture, ending);
    return gguf_find(r->keys, r->key);
}

static bool has_trait(const reading *r, unsigned traits) {
    return r->family && (r->family->traits & traits);
}

static bool choose_activation(reading *r, ffn_recipe *recipe) {
    const bool plain = r->query->found->plain;
    const char *usual = r->family ? (plain ? r->family->plain : r->family->gated) : NULL;
    recipe->unknown = !usual;
    if (plain && (usual || !r->family)) recipe->plain = usual ? PLAIN_STATED : PLAIN_POSSIBLE;
    if (r->query->flag && !usual) return true;
    if (!usual && plain && !set_activation(recipe, "gelu-tanh", "default")) return false;
    if (usual && !set_activation(recipe, usual, "architecture")) return false;
    if (!find(r, "hidden_activation")) return true;

    char name[64];
    const gguf_string stated = gguf_text(r->keys, r->key);
    (void)snprintf(name, sizeof name, "%.*s", stated.length < 63 ? (int)stated.length : 63,
                   stated.text);
    const bool means_tanh =
        is_any_of(r->architecture, "dflash") ? is_any_of(name, "gelu") : is_any_of(name, "geglu");
    ffn_recipe named = *recipe;
    if (!set_activation(&named, means_tanh ? "gelu-tanh" : name, "architecture"))
        return REFUSE("key %s: %s", r->key, last_refusal());
    if (!usual || has_trait(r, NAMES_ACTIVATION))
        *recipe = named;
    else if (named.name != recipe->name && !r->query->flag)
        add_warning(r->query->warnings,
                    "key %s says %s, but llama.cpp runs %s; --activation settles it", r->key, name,
                    recipe->name);
    return true;
}

static bool read_clamp(reading *r, ffn_recipe *recipe) {
    const ffn_site *site = r->query->site;
    const gguf_entry *limits = site->role == ROLE_ROUTED ? NULL : find(r, "swiglu_clamp_shexp");
    if (!limits && (site->role == ROLE_ROUTED || has_trait(r, ONE_CLAMP)))
        limits = find(r, "swiglu_clamp_exp");
    if (!limits) limits = find(r, "swiglu_clamp");
    if (!limits) return true;
    const double limit = gguf_number_at(limits, limits->is_array ? site->index : 0, NAN);
    if (limit != 0 && !has_trait(r, CLAMPS_BEFORE | CLAMPS_AFTER))
        return REFUSE("key %s clamps the layer, and it is not known where", r->key);
    return set_clamp(r->query, recipe, r->key, limit, has_trait(r, CLAMPS_AFTER));
}

/* A key that speaks of the FFN's arithmetic, and that nothing above has read. */
static bool check_other_keys(const reading *r) {
    for (size_t i = 0; i < r->keys->count; i++) {
        const gguf_string text = r->keys->entries[i].key;
        char key[128];
        (void)snprintf(key, sizeof key, "%.*s", text.length < 127 ? (int)text.length : 127,
                       text.text);
        if (starts_with(key, "prism.hadamard."))
            return REFUSE("key %s says that the weights are rotated, which is not supported", key);
        const size_t lead = strlen(r->architecture);
        if (!starts_with(key, r->architecture) || key[lead] != '.') continue;
        const char *rest = key + lead + 1;
        const bool read = is_any_of(rest, "hidden_activation swiglu_clamp swiglu_clamp_exp "
                                          "swiglu_clamp_shexp") ||
                          (is_any_of(r->architecture, "gemma3n") && strstr(rest, "sparsity"));
        if (!read && holds_any_of(rest, "glu activation clamp sparsity ffn mlp") &&
            !holds_any_of(rest, "attention. classifier. length count"))
            return REFUSE("key %s changes the layer, and the reader cannot apply it", key);
    }
    return true;
}

bool read_gguf_keys(const recipe_query *query, ffn_recipe *recipe) {
    reading r = {.query = query, .keys = &query->model->keys};
    const gguf_string architecture = gguf_text(r.keys, "general.architecture");
    (void)snprintf(r.architecture, sizeof r.architecture, "%.*s",
                   architecture.length < 63 ? (int)architecture.length : 63, architecture.text);
    for (size_t i = 0; !r.family && i < sizeof families / sizeof families[0]; i++)
        if (is_any_of(r.architecture, families[i].architectures)) r.family = &families[i];

    const double epsilon = gguf_number_at(find(&r, "attention.layer_norm_rms_epsilon"), 0, -1);
    if (epsilon >= 0 && epsilon <= 1) recipe->epsilon = fmaxf((float)epsilon, FLT_MIN);
    if (!choose_activation(&r, recipe) || !read_clamp(&r, recipe) || !check_other_keys(&r))
        return false;
    return !is_any_of(r.architecture, "gemma3n") || query->site->index >= GEMMA3N_SPARSE_LAYERS ||
           REFUSE("gemma3n's first %d layers have activation sparsity: their gate keeps only its "
                  "largest values, which the library cannot do",
                  GEMMA3N_SPARSE_LAYERS);
}
