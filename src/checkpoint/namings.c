#include "namings.h"

#define SEPARATE(g, u, d) .gate = g ".weight", .up = u ".weight", .down = d ".weight"
#define TWO(u, d) .up = u ".weight", .down = d ".weight"

const naming namings[] = {
    /* Hugging Face, T5, Meta and Mistral, xformers, tutorials, timm */
    {SEPARATE("gate_proj", "up_proj", "down_proj"), .traits = MAY_BE_STACKED},
    {SEPARATE("linear_gate", "up_proj", "down_proj"), .traits = MAY_BE_STACKED},
    {SEPARATE("wi_0", "wi_1", "wo")},
    {SEPARATE("w1", "w3", "w2"), .traits = SQUARE_IS_UNCLEAR},
    {SEPARATE("w1", "w2", "w3")},
    {SEPARATE("w1", "v", "w2")},
    {SEPARATE("fc1_g", "fc1_x", "fc2")},

    /* Phi-3, DINOv2 and xformers, DINOv2 in transformers, ChatGLM or GPT-NeoX */
    {TWO("gate_up_proj", "down_proj"), .traits = MAY_BE_FUSED},
    {TWO("w12", "w3"), .traits = MAY_BE_FUSED},
    {TWO("w12", "w2"), .traits = MAY_BE_FUSED},
    {TWO("weights_in", "weights_out"), .traits = MAY_BE_FUSED},
    {TWO("dense_h_to_4h", "dense_4h_to_h"), .traits = MAY_BE_FUSED | MAY_BE_PLAIN},

    /* diffusers, timm */
    {TWO("net.0.proj", "net.2"), .traits = MAY_BE_FUSED | MAY_BE_PLAIN, .layout = SWIGLU_UP_FIRST},
    {TWO("fc1", "fc2"), .traits = MAY_BE_FUSED | MAY_BE_PLAIN | ORDER_VARIES,
     .layout = SWIGLU_UP_FIRST},

    /* The first T5, BERT, GPT-2 */
    {TWO("wi", "wo"), .traits = MAY_BE_PLAIN},
    {TWO("intermediate.dense", "output.dense"), .traits = MAY_BE_PLAIN},
    {TWO("c_fc", "c_proj"), .traits = MAY_BE_PLAIN | MAY_BE_TRANSPOSED | SQUARE_IS_UNCLEAR},

    /* Nemotron, Arcee, MPT */
    {TWO("up_proj", "down_proj"), .traits = MAY_BE_PLAIN | MAY_BE_STACKED,
     .usual_gate = "gate_proj.weight"},

    /* ModernBERT, Granite */
    {TWO("Wi", "Wo"), .traits = MAY_BE_FUSED | NUMBERED_LAST},
    {TWO("input_linear", "output_linear"), .traits = MAY_BE_FUSED | MAY_BE_STACKED | NUMBERED_LAST},

    /* Qwen3-VL's tower, DistilBERT and SAM, Conformers, wav2vec 2.0, GPT-J */
    {TWO("linear_fc1", "linear_fc2"), .traits = MAY_BE_PLAIN | NUMBERED_LAST},
    {TWO("lin1", "lin2"), .traits = MAY_BE_PLAIN | NUMBERED_LAST},
    {TWO("linear1", "linear2"), .traits = MAY_BE_PLAIN | NUMBERED_LAST},
    {TWO("intermediate_dense", "output_dense"), .traits = MAY_BE_PLAIN | NUMBERED_LAST},
    {TWO("fc_in", "fc_out"), .traits = MAY_BE_PLAIN | NUMBERED_LAST},

    /* Stacked experts in transformers. With biases they are mostly gpt-oss's. */
    {.up = "gate_up_proj",
     .down = "down_proj",
     .traits = MAY_BE_FUSED | MAY_BE_TRANSPOSED | BIASED_IS_INTERLEAVED,
     .role = ROLE_ROUTED},

    /* GGUF */
    {SEPARATE("ffn_gate", "ffn_up", "ffn_down")},
    {TWO("ffn_up", "ffn_down"), .traits = MAY_BE_FUSED | MAY_BE_PLAIN,
     .usual_gate = "ffn_gate.weight"},
    {SEPARATE("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"), .role = ROLE_ROUTED},
    {TWO("ffn_gate_up_exps", "ffn_down_exps"), .traits = MAY_BE_FUSED, .role = ROLE_ROUTED},
    {TWO("ffn_up_exps", "ffn_down_exps"), .traits = MAY_BE_PLAIN, .role = ROLE_ROUTED,
     .usual_gate = "ffn_gate_exps.weight"},
    {SEPARATE("ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"), .role = ROLE_SHARED},
    {TWO("ffn_up_shexp", "ffn_down_shexp"), .traits = MAY_BE_FUSED | MAY_BE_PLAIN,
     .role = ROLE_SHARED, .usual_gate = "ffn_gate_shexp.weight"},

    /* compressed-tensors: NVFP4 runs, and integers are refused for their type. */
    {.gate = "gate_proj.weight_packed",
     .up = "up_proj.weight_packed",
     .down = "down_proj.weight_packed",
     .traits = NUMBERED_LAST},

    /* GPTQ, AWQ and gpt-oss's MXFP4: listed so that they are refused for their type, by name. */
    {.gate = "gate_proj.qweight", .up = "up_proj.qweight", .down = "down_proj.qweight"},
    {.up = "gate_up_proj_blocks", .down = "down_proj_blocks", .role = ROLE_ROUTED},
};

const size_t naming_count = sizeof namings / sizeof namings[0];
