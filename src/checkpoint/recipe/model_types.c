#include "model_types.h"

#include "text.h"

/* The first that fits counts. tests/checkpoint/compare/sweep.py finds the types that need an
 * entry. */
static const model_type types[] = {
    {"gpt_oss", NULL, "gpt-oss", "interleaved", ALWAYS},
    {"minimax_m3_vl_text openai_privacy_filter", NULL, "gpt-oss", "gate-first", ALWAYS},
    {"glm5_next_text hy_v4 hy_v4_vl_text", NULL, "silu", NULL, ALWAYS | ONLY_ROUTED},
    {"hy_v4 hy_v4_vl_text", NULL, NULL, NULL, NEVER_CLAMPED},
    {"bailing_hybrid", NULL, NULL, NULL, NEVER_CLAMPED | ONLY_DENSE},
    {"lfm2 lfm2_moe lfm3", NULL, "silu", NULL, ALWAYS},
    {"bloom", NULL, "gelu-tanh", NULL, ALWAYS},
    {"cvt mgp-str llama4_vision_model", NULL, "gelu", NULL, ALWAYS},
    {"mpt", NULL, "gelu", NULL, ALWAYS | HAS_NO_GATE},
    {"arcee jais2 nemotron nemotron_h granite_speech_encoder granite_speech_plus_encoder", NULL,
     NULL, NULL, HAS_NO_GATE},
    {"gemma openai-gpt", NULL, NULL, NULL, GELU_IS_TANH},
    {"deimv2", "decoder", "silu", NULL, ALWAYS},
    {"siglip_vision_model siglip2_vision_model", "head", "gelu-tanh", NULL, 0},
    {"bridgetower_vision_model", NULL, "quick-gelu", NULL, ALWAYS},
    {"moshi kyutai_speech_to_text", NULL, NULL, "gate-first", 0},
    {"moonshine moonshine_streaming phi4_multimodal_audio", NULL, NULL, "up-first", 0},

    /* Published files often leave out what equals the class's default. */
    {"llama mistral qwen2 qwen3", NULL, "silu", NULL, 0},
    {"t5", NULL, "relu", NULL, 0},
    {"falcon", NULL, "gelu", NULL, 0},
    {"clip_text_model clip_vision_model", NULL, "quick-gelu", NULL, 0},
    {"siglip_text_model siglip_vision_model", NULL, "gelu-tanh", NULL, 0},
};

const model_type *model_type_of(const char *name, const ffn_site *site) {
    static const model_type ordinary = {0};
    for (const model_type *type = types; type < types + (sizeof types / sizeof types[0]); type++)
        if (is_any_of(name, type->names) &&
            (!type->stem_holds || holds_any_of(site->stem, type->stem_holds)) &&
            (!(type->traits & ONLY_DENSE) || site->role == ROLE_DENSE) &&
            (!(type->traits & ONLY_ROUTED) || site->role == ROLE_ROUTED))
            return type;
    return &ordinary;
}
