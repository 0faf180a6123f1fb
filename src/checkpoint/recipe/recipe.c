#include "refusal.h"
#include "sources.h"

#include <string.h>
#include <unistd.h>

static bool read_files(const recipe_query *query, ffn_recipe *recipe) {
    if (query->model->is_gguf && !read_gguf_keys(query, recipe)) return false;
    const path_text config = parts_path(&query->model->parts, "config.json");
    return strcmp(recipe->source, "default") != 0 || access(config.text, F_OK) != 0 ||
           read_config(query, config.text, recipe);
}

/* The flag also lets a user past what the files say and the reader cannot do, though not silently.
 */
static bool override(const recipe_query *query, bool understood, ffn_recipe *recipe) {
    const swiglu_activation stated = recipe->activation;
    if (!understood) add_warning(query->warnings, "%s; going by --activation", last_refusal());
    if (!set_activation(recipe, query->flag, "--activation")) return false;
    if (stated.up_limit != 0 && stated.up_limit != recipe->activation.up_limit)
        add_warning(query->warnings, "--activation replaces the model's clamp at %g",
                    stated.up_limit);
    if (strcmp(recipe->name, "gpt-oss") == 0 && !recipe->layout &&
        query->found->layout == SWIGLU_INTERLEAVED)
        recipe->layout = "interleaved";
    return true;
}

bool recipe_find(const recipe_query *query, ffn_recipe *recipe) {
    *recipe = (ffn_recipe){.name = "silu", .source = "default", .gate_factor = 1, .down_factor = 1};
    const bool understood = read_files(query, recipe);
    if (query->flag ? !override(query, understood, recipe) : !understood) return false;
    if (strcmp(recipe->source, "default") == 0)
        add_warning(query->warnings,
                    "nothing states the activation, so %s is a guess; --activation settles it",
                    recipe->name);
    if (query->found->down_norm && recipe->epsilon == 0)
        add_warning(query->warnings, "nothing states the epsilon of %s, so 1e-5 is a guess",
                    query->found->down_norm->name);
    /* Squared ReLU's families have no gate, apart from BitNet. */
    if (recipe->activation.function == SWIGLU_RELU_SQUARED && recipe->plain == PLAIN_UNHEARD_OF)
        recipe->plain = PLAIN_POSSIBLE;
    return true;
}
