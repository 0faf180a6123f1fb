/* What config.json says about one FFN. */
#include "model_types.h"
#include "refusal.h"
#include "sections.h"
#include "sources.h"
#include "text.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The earlier counts. */
static const char *const activation_keys[] = {"mlp_hidden_act",    "hidden_activation",
                                              "hidden_act",        "dense_act_fn",
                                              "feed_forward_proj", "activation_function",
                                              "activation_fn",     "ff_activation",
                                              "activation",        "afn"};
enum { ACTIVATION_KEYS = sizeof activation_keys / sizeof activation_keys[0] };

/* A limit for each layer, after the function: for routed experts, and then for the other FFNs. */
static const char *const limit_lists[2][2] = {
    {"swiglu_limits", "expert_swiglu_limit_list"},
    {"swiglu_limits_shared", "share_expert_swiglu_limit_list"}};

static const char other_known_keys[] =
    "swiglu_alpha swiglu_limit swiglu_limits swiglu_limits_shared expert_swiglu_limit_list "
    "share_expert_swiglu_limit_list mlp_multipliers activation_sparsity_pattern";

typedef struct reading {
    const recipe_query *query;
    json_object *config;
    section section;
    json_object *overrides; /* optional: this layer's entry in per_layer_config */
    const char *type_name;
    const model_type *type;
} reading;

static json_object *value_of(const reading *r, const char *key) {
    json_object *own = json_member(r->overrides, key);
    return own ? own : json_member(r->section.keys, key);
}

/* This layer's number from a key that holds one for all layers, or a list. Null stands for 0. */
static double layer_number(const reading *r, const char *key) {
    const json_object *value = value_of(r, key);
    if (json_object_is_type(value, json_type_array)) {
        if (r->query->site->index >= json_object_array_length(value))
            return json_object_array_length(value) ? NAN : 0;
        value = json_element(value, r->query->site->index);
    }
    return value ? json_number(value, NAN) : 0;
}

/* ---- The activation -------------------------------------------------------------------------- */

/* Null if it has none. The key is `part`, of that length, and then one of the usual. */
static json_object *activation_under(const reading *r, const char *part, int length) {
    json_object *value = NULL;
    for (size_t i = 0; !value && i < ACTIVATION_KEYS; i++) {
        char key[128];
        (void)snprintf(key, sizeof key, "%.*s%s%s", length, part, length ? "_" : "",
                       activation_keys[i]);
        value = value_of(r, key);
    }
    return value;
}

/* The parts of one section may each have a key, such as decoder_hidden_act. */
static json_object *stated_activation(const reading *r) {
    for (const char *word = r->query->site->stem; *word; word += strcspn(word, ".") + 1) {
        json_object *value = activation_under(r, word, (int)strcspn(word, "."));
        if (value) return value;
    }
    return activation_under(r, "", 0);
}

/* Null if nothing names it. */
static const char *activation_name(const reading *r) {
    const char *name = json_object_get_string(stated_activation(r));
    if (r->type->traits & ALWAYS) return r->type->activation;
    if (json_object_get_boolean(value_of(r, "use_swiglu_ffn"))) return "silu";
    if ((r->type->traits & GELU_IS_TANH) && name && strcmp(name, "gelu") == 0) return "gelu-tanh";
    if (starts_with(r->type_name, "gemma") && !value_of(r, "hidden_activation") &&
        (!name || strcmp(name, "gelu") == 0))
        return "gelu-tanh";
    return name ? name : r->type->activation;
}

/* The whole model's key if it has one. Else most plain layers of real models have GELU. */
static const char *best_guess(const reading *r) {
    const char *timm_name = json_text(json_member(r->config, "architecture"));
    for (size_t i = 0; i < ACTIVATION_KEYS; i++) {
        const char *name = json_text(json_member(r->section.inherited, activation_keys[i]));
        if (name) return name;
    }
    if (r->query->model->is_gguf || !r->query->found->plain || !(timm_name || *r->type_name))
        return NULL;
    return timm_name && strstr(timm_name, "quickgelu") ? "quick-gelu" : "gelu";
}

static bool choose_activation(const reading *r, ffn_recipe *recipe) {
    const char *name = activation_name(r), *stray = r->section.stray_word;
    const char *guess = name ? NULL : best_guess(r);
    if ((name || guess) &&
        !set_activation(recipe, name ? name : guess, name ? "config.json" : "default"))
        return r->query->flag != NULL;
    if (name && stray && !r->query->flag && !r->type->stem_holds)
        add_warning(r->query->warnings,
                    "config.json may not describe \"%.*s\", so the activation %s is a guess; "
                    "--activation settles it",
                    (int)strcspn(stray, "."), stray, recipe->name);
    return true;
}

static bool read_clamps(const reading *r, ffn_recipe *recipe) {
    const recipe_query *query = r->query;
    const double alpha = layer_number(r, "swiglu_alpha");
    if (query->found->plain || (r->type->traits & NEVER_CLAMPED)) return true;
    if (alpha != 0) {
        if (!(alpha > 0 && alpha <= FLT_MAX) || recipe->activation.function != SWIGLU_SWISH)
            return REFUSE("swiglu_alpha is %g, which does not suit %s", alpha, recipe->name);
        recipe->activation.beta = (float)alpha;
        if (recipe->activation.up_offset == 0 && !query->flag)
            add_warning(query->warnings, "models with a swiglu_alpha mostly add 1 to up, and this "
                                         "one is not known to; --activation gpt-oss does");
    }
    const char *const *lists = limit_lists[query->site->role != ROLE_ROUTED];
    return set_clamp(query, recipe, "swiglu_limit", layer_number(r, "swiglu_limit"), false) &&
           set_clamp(query, recipe, lists[0], layer_number(r, lists[0]), true) &&
           set_clamp(query, recipe, lists[1], layer_number(r, lists[1]), true);
}

/* ---- Other keys ------------------------------------------------------------------------------ */

/* Falcon-H1's. */
static bool read_multipliers(const reading *r, ffn_recipe *recipe) {
    const json_object *pair = value_of(r, "mlp_multipliers");
    if (!pair) return true;
    const double gate = json_number(json_element(pair, 0), NAN);
    const double down = json_number(json_element(pair, 1), NAN);
    if (!(fabs(gate) <= FLT_MAX && fabs(down) <= FLT_MAX) || json_element(pair, 2) ||
        !r->query->found->gate.weight)
        return REFUSE("mlp_multipliers is not one factor for a gate and one for down");
    recipe->gate_factor = (float)gate;
    recipe->down_factor = (float)down;
    return true;
}

static bool read_quantisation(const reading *r, ffn_recipe *recipe) {
    json_object *scheme = json_member(r->config, "quantization_config");
    const char *method = json_text(json_member(scheme, "quant_method"));
    for (size_t axis = 0; axis < 2; axis++) {
        const double length =
            json_number(json_element(json_member(scheme, "weight_block_size"), axis), 0);
        if (length >= 1 && length <= 1 << 30) recipe->tile[axis] = (size_t)length;
    }
    json_walk transforms = json_members(json_member(scheme, "transform_config"));
    if (json_next(&transforms))
        return REFUSE("quantization_config's transform_config rotates the weights, which is not "
                      "supported");
    return !method || !is_any_of(method, "bitnet") ||
           REFUSE("quantization_config's bitnet method rounds the weights as it runs, which is not "
                  "supported");
}

static bool is_neutral(json_object *value) {
    const double number = json_number(value, NAN);
    return !value || number == 0 || number == 1;
}

static bool is_known(const char *key) {
    for (size_t i = 0; i < ACTIVATION_KEYS; i++)
        if (strcmp(key, activation_keys[i]) == 0) return true;
    return is_any_of(key, other_known_keys);
}

/* A key whose name speaks of the FFN's arithmetic. Switches mostly tell what the shapes show too.
 */
static void warn_of_other_keys(const reading *r) {
    for (json_walk member = json_members(r->section.keys); json_next(&member);) {
        const char *key = member.key;
        const bool is_switch = json_object_is_type(member.value, json_type_boolean);
        const bool about_ffn = holds_any_of(key, "mlp ffn expert moe feed_forward gate_ down_") &&
                               holds_any_of(key, "_act multiplier scal clamp limit clip");
        if (is_switch || is_neutral(member.value) || is_known(key) ||
            holds_any_of(key, "dim size rout drop active attention init"))
            continue;
        if (about_ffn || holds_any_of(key, "swiglu geglu sparsity situ_ xielu activation_cl"))
            add_warning(r->query->warnings,
                        "config.json's %s may change the layer, and is not applied", key);
    }
}

static bool read_section(reading *r, ffn_recipe *recipe) {
    const recipe_query *query = r->query;
    for (json_walk layer = json_members(json_member(r->section.keys, "per_layer_config"));
         json_next(&layer);)
        if (strtoul(layer.key, NULL, 10) == query->site->index) r->overrides = layer.value;
    const char *type_name = json_text(value_of(r, "model_type"));
    if (!type_name) type_name = json_text(json_member(r->section.inherited, "model_type"));
    r->type_name = type_name ? type_name : "";
    r->type = model_type_of(r->type_name, query->site);

    const double epsilon = json_number(value_of(r, "rms_norm_eps"), -1);
    json_object *gated = value_of(r, "use_gated_mlp");
    if (epsilon >= 0 && epsilon <= 1) recipe->epsilon = fmaxf((float)epsilon, FLT_MIN);
    if ((r->type->traits & HAS_NO_GATE) || (gated && !json_object_get_boolean(gated)))
        recipe->plain = PLAIN_STATED;
    recipe->layout = r->type->layout;
    warn_of_other_keys(r);
    if (!read_multipliers(r, recipe) || !read_quantisation(r, recipe) ||
        !choose_activation(r, recipe) || !read_clamps(r, recipe))
        return false;
    return layer_number(r, "activation_sparsity_pattern") == 0 ||
           REFUSE("activation_sparsity_pattern makes this layer's gate keep only its largest "
                  "values, which the library cannot do");
}

bool read_config(const recipe_query *query, const char *path, ffn_recipe *recipe) {
    reading r = {.query = query, .config = json_read(path)};
    if (!r.config)
        return query->flag ? false : REFUSE("%s; --activation does without it", last_refusal());
    r.section = section_for(r.config, query->site->stem);
    const bool ok = read_section(&r, recipe);
    json_object_put(r.config);
    return ok;
}
