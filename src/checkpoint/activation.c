#include "activation.h"

#include "json.h"
#include "refusal.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

/* Whether a space-separated list has the word, in any case, and with _ for -. */
static bool has_word(const char *list, const char *word, size_t length) {
    for (const char *at = list; *at; at += strspn(at, " ")) {
        const size_t listed = strcspn(at, " ");
        size_t same = 0;
        while (same < listed && same < length &&
               at[same] == (word[same] == '_' ? '-' : tolower((unsigned char)word[same])))
            same++;
        if (same == listed && same == length) return true;
        at += listed;
    }
    return false;
}

/* ---- By name --------------------------------------------------------------------------------- */

static const struct {
    const char *name, *aliases;
    swiglu_activation value;
} activations[] = {
    {"silu", "swish swiglu gated-silu gated-swish", {.function = SWIGLU_SWISH}},
    {"gelu", "gelu-erf gelu-python geglu", {.function = SWIGLU_GELU}},
    {"gelu-tanh",
     "gelu-new gelu-fast gelu-accurate gelu-pytorch-tanh gelu-python-tanh gelu-approximate "
     "gated-gelu gated-gelu-new geglu-tanh",
     {.function = SWIGLU_GELU_TANH}},
    {"relu", "reglu gated-relu", {.function = SWIGLU_RELU}},
    {"sigmoid", "glu", {.function = SWIGLU_SIGMOID}},
    {"quick-gelu", "", {.beta = 1.702f}},
    {"gpt-oss", "swigluoai", {.beta = 1.702f, .gate_max = 7, .up_limit = 7, .up_offset = 1}},
    {"deepseek-v4", "", {.gate_max = 10, .up_limit = 10}},
};

static bool by_name(const char *name, const char *source, activation_choice *choice) {
    for (size_t i = 0; i < sizeof activations / sizeof activations[0]; i++) {
        if (!has_word(activations[i].name, name, strlen(name)) &&
            !has_word(activations[i].aliases, name, strlen(name)))
            continue;
        *choice = (activation_choice){activations[i].value, activations[i].name, source};
        return true;
    }
    return REFUSE("the activation \"%s\" from %s is unknown; --activation takes silu, gelu, "
                  "gelu-tanh, relu, sigmoid, quick-gelu, gpt-oss or deepseek-v4",
                  name, source);
}

/* ---- By a GGUF file's architecture ----------------------------------------------------------- */

typedef struct family {
    const char *architectures;
    const char *gated, *plain; /* the activation of each form that it has */
} family;

static const family families[] = {
    {"llama llama4 deci baichuan mistral3 qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3next "
     "qwen3vl qwen3vlmoe qwen35 qwen35moe phi3 phimoe chatglm glm4 glm4moe deepseek deepseek2 "
     "granite granitemoe olmo olmo2 olmoe smollm3 stablelm internlm2 minicpm minicpm3 command-r "
     "cohere2 dbrx arctic openelm seed-oss ernie4-5 hunyuan-dense hunyuan-moe minimax-m2",
     "silu", NULL},
    {"gemma gemma2 gemma3 gemma4 gemma-embedding", "gelu-tanh", NULL},
    {"t5 t5encoder", "gelu-tanh", "relu"},
    {"gpt2 phi2 bloom starcoder starcoder2", NULL, "gelu-tanh"},
    {"bert falcon gptneox mpt", NULL, "gelu"},
    {"gpt-oss", "gpt-oss", NULL},
    {"smallthinker", "relu", NULL},
    {"arcee bitnet nemotron nemotron-h plm", "relu2", "relu2"}, /* which we lack, and must say so */
};

static const char *by_architecture(const checkpoint *model, bool plain) {
    for (size_t i = 0; model->is_gguf && i < sizeof families / sizeof families[0]; i++)
        if (has_word(families[i].architectures, model->architecture.text,
                     model->architecture.length))
            return plain ? families[i].plain : families[i].gated;
    return NULL;
}

bool architecture_may_be_plain(const checkpoint *model) {
    return by_architecture(model, true) != NULL;
}

/* ---- By config.json -------------------------------------------------------------------------- */

static const char *text_at(const cJSON *object, const char *key) {
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(object, key));
}

/* A model of several parts describes each in an object of its own. */
static const cJSON *section_for(const cJSON *config, stack_kind stack) {
    const char *keys[] = {stack == STACK_VISION ? "vision_config" : "text_config",
                          stack == STACK_VISION ? "vision_encoder" : "llm_config",
                          stack == STACK_DECODER ? "decoder" : "encoder"};
    for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++) {
        const cJSON *section = cJSON_GetObjectItemCaseSensitive(config, keys[i]);
        if (cJSON_IsObject(section)) return section_for(section, stack);
    }
    return config;
}

static const char *name_in(const cJSON *section) {
    static const char *const keys[] = {"hidden_activation", "hidden_act",          "dense_act_fn",
                                       "feed_forward_proj", "activation_function", "activation_fn"};
    const char *type = text_at(section, "model_type"), *name = NULL;
    if (!type) type = "";
    for (size_t i = 0; !name && i < sizeof keys / sizeof keys[0]; i++)
        name = text_at(section, keys[i]);

    /* These say one thing and do another, or leave it to a default in their class. */
    if (strcmp(type, "gpt_oss") == 0) return "gpt-oss";
    if (cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(section, "use_swiglu_ffn"))) return "silu";
    if (strncmp(type, "gemma", 5) == 0 && (!name || strcmp(name, "gelu") == 0)) return "gelu-tanh";
    return !name && strcmp(type, "t5") == 0 ? "relu" : name;
}

static float number_or(const cJSON *section, const char *key, float otherwise) {
    const double value = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(section, key));
    return value > 0 && value < 1e30 ? (float)value : otherwise;
}

/* Leaves the choice as it is where the file names none. */
static bool by_config(const char *path, stack_kind stack, bool plain, activation_choice *choice) {
    cJSON *config = json_read(path);
    if (!config) return REFUSE("%s; --activation does without it", last_refusal());
    const cJSON *section = section_for(config, stack);
    const char *name = name_in(section);
    if (!name && stack != STACK_VISION) name = name_in(config);
    const bool ok = !name || by_name(name, "config.json", choice);
    swiglu_activation *value = &choice->value;
    if (name && !plain && value->function == SWIGLU_SWISH) {
        value->beta = number_or(section, "swiglu_alpha", value->beta);
        value->gate_max = value->up_limit = number_or(section, "swiglu_limit", value->up_limit);
    }
    cJSON_Delete(config);
    return ok;
}

bool activation_choose(const checkpoint *model, stack_kind stack, bool plain, const char *flag,
                       activation_choice *choice) {
    if (flag) return by_name(flag, "--activation", choice);
    const char *name = by_architecture(model, plain);
    if (name) return by_name(name, "architecture", choice);
    const path_text config = parts_path(&model->parts, "config.json");
    return by_name("silu", "default", choice) &&
           (access(config.text, F_OK) != 0 || by_config(config.text, stack, plain, choice));
}
