#include "refusal.h"
#include "sources.h"
#include "text.h"

#include <float.h>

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
    {"relu2", "relu-squared squared-relu", {.function = SWIGLU_RELU_SQUARED}},
    {"sigmoid", "glu", {.function = SWIGLU_SIGMOID}},
    {"quick-gelu", "", {.beta = 1.702f}},
    {"gpt-oss", "swigluoai", {.beta = 1.702f, .gate_max = 7, .up_limit = 7, .up_offset = 1}},
    {"deepseek-v4", "", {.gate_max = 10, .up_limit = 10}},
};

bool set_activation(ffn_recipe *recipe, const char *name, const char *source) {
    for (size_t i = 0; i < sizeof activations / sizeof activations[0]; i++) {
        if (!is_any_of(name, activations[i].name) && !is_any_of(name, activations[i].aliases))
            continue;
        recipe->activation = activations[i].value;
        recipe->name = activations[i].name;
        recipe->source = source;
        return true;
    }
    return REFUSE("the activation \"%s\" from %s is unknown; --activation takes silu, gelu, "
                  "gelu-tanh, relu, relu2, sigmoid, quick-gelu, gpt-oss or deepseek-v4",
                  name, source);
}

bool set_clamp(const recipe_query *query, ffn_recipe *recipe, const char *key, double limit,
               bool after_function) {
    if (!(limit >= 0)) return REFUSE("%s holds no limit for layer %zu", key, query->site->index);
    if (limit == 0 || query->found->plain) return true;
    swiglu_activation *value = &recipe->activation;
    value->up_limit = limit <= FLT_MAX ? (float)limit : 0;
    value->gate_max = after_function ? 0 : value->up_limit;
    value->function_max = after_function ? value->up_limit : 0;
    return true;
}
