#include "choices.h"

#include <limits.h>

#include "models.h"
#include "settings.h"

/* ---- What is left to ggml. swiglu-race finds it. ---- */

/* Instruction sets, as far as their losses differ. AVX-512 without VNNI multiplies as AVX2 does.
 * PLAIN_X86 was measured on Zen 3, and AVX512_VNNI on Zen 4, which NEON follows. */
enum { PLAIN_X86 = 1, AVX512_VNNI = 2, NEON = 4, WITH_DOTS = 6, ALL_SETS = 7 };

enum { ANY = INT_MAX, SMALL = 1 << 20, TINY = 1 << 18 };

/* Borrowed matrices of fewer than `weights`, on which ggml is faster for so many tokens to each. */
/* clang-format off */
static const struct loss {
    unsigned sets;
    swiglu_type type;
    int weights, fewest, most;
    bool only_if_repacked;
} losses[] = {
    /* The batch is too long for our kernels on rows of floats, and too short to pay for packing. */
    {.sets = ALL_SETS,  .type = SWIGLU_F32,     .weights = ANY,   .fewest = 5,  .most = 15},
    {.sets = ALL_SETS,  .type = SWIGLU_F32,     .weights = TINY,  .fewest = 16, .most = 31},
    {.sets = ALL_SETS,  .type = SWIGLU_BF16,    .weights = ANY,   .fewest = 5,  .most = 15},
    {.sets = PLAIN_X86, .type = SWIGLU_F16,     .weights = ANY,   .fewest = 5,  .most = 15},
    {.sets = PLAIN_X86, .type = SWIGLU_F16,     .weights = SMALL, .fewest = 16, .most = 31},
    /* These have no kernel on rows, and so few tokens cannot pay for packing them. */
    {.sets = ALL_SETS,  .type = SWIGLU_TQ2_0,   .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_TQ2_0,   .weights = ANY,   .fewest = 2,  .most = 2},
    {.sets = PLAIN_X86, .type = SWIGLU_TQ1_0,   .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = WITH_DOTS, .type = SWIGLU_Q2_0,    .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_Q2_0,    .weights = SMALL, .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_Q1_0,    .weights = SMALL, .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ1_S,   .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ1_M,   .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ2_XXS, .weights = SMALL, .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ2_XS,  .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ2_S,   .weights = ANY,   .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ3_XXS, .weights = SMALL, .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ3_S,   .weights = SMALL, .fewest = 1,  .most = 1},
    /* Codes of a whole byte cost us twice the products of others. */
    {.sets = PLAIN_X86, .type = SWIGLU_Q8_0,    .weights = TINY,  .fewest = 1,  .most = 15},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ4_XS,  .weights = SMALL, .fewest = 1,  .most = 1},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ4_NL,  .weights = TINY,  .fewest = 1,  .most = 4},
    {.sets = PLAIN_X86, .type = SWIGLU_IQ4_NL,  .weights = ANY,   .fewest = 1,  .most = 24,
     .only_if_repacked = true},
};
/* clang-format on */

enum {
    /* A matrix with fewer rows than a panel leaves most of our tiles' lanes idle. */
    FEWEST_ROWS = 64,
    /* Less work cannot win back what a call of ours takes to set up, or what each matrix adds. */
    FEWEST_MULTIPLICATIONS = 1 << 19,
    FEWEST_FOR_A_MATRIX = 1 << 17
};

static unsigned instruction_set(void) {
    static atomic_uint known;
    if (known) return known;
    const char *name = swiglu_isa();
    const bool is_plain = strncmp(name, "avx2", 4) == 0 || strcmp(name, "avx512") == 0;
    known = is_plain ? PLAIN_X86 : strncmp(name, "neon", 4) == 0 ? NEON : AVX512_VNNI;
    return known;
}

/* Whether we lose at any number of tokens from `fewest` to `most`. */
static bool has_loss(const tensor *w, size_t fewest, size_t most, bool is_repacked) {
    for (const struct loss *l = losses; l < losses + sizeof losses / sizeof *losses; l++)
        if (l->type == w->type && l->sets & instruction_set() &&
            w->ne[0] * w->ne[1] < (size_t)l->weights && (size_t)l->fewest <= most &&
            fewest <= (size_t)l->most && (is_repacked || !l->only_if_repacked))
            return true;
    return false;
}

/* `slots` counts the rows of all the product's matrices. */
static bool is_too_little(const tensor *w, size_t slots, size_t tokens_for_a_matrix) {
    const size_t weights = w->ne[0] * w->ne[1];
    return weights * slots < FEWEST_MULTIPLICATIONS ||
           weights * tokens_for_a_matrix < FEWEST_FOR_A_MATRIX;
}

/* ---- Choosing ---- */

/* A setting or a source that we do not know, such as a hint, may change what a product means. */
static bool is_understood(const tensor *product) {
    const bool is_routed = is(product, OP_MUL_MAT_ID);
    if (product->src[2 + is_routed]) return false;
    for (int i = 0; i < MOST_PARAMS; i++)
        if (product->op_params[i] && i != SUM_PRECISION && i != INPUT_PRECISION) return false;
    const tensor *w = product->src[0], *x = product->src[1];
    return has_plain_rows(w) && x->type == TYPE_F32 && has_plain_rows(x) && is_dense_f32(product) &&
           (!is_routed || product->src[2]->type == TYPE_I32);
}

/* Exact activations need all the products of weights, however slow. */
static bool is_required(const tensor *product) {
    return settings.exact && is_weight(product->src[0]);
}

/* A loss does not hold for a copy, which the user asked for or which was found to beat ggml's. */
static bool may_lose(const tensor *product) {
    return !is_required(product) && why_borrowed(product->src[0]);
}

static bool loses_with_one_token(const tensor *product) {
    return is_too_little(product->src[0], product->ne[is(product, OP_MUL_MAT_ID) ? 1 : 2], 1);
}

const char *why_never_taken(const tensor *product) {
    const tensor *w = product->src[0];
    if (!is_in_plain_memory(w)) return "it has repacked them";
    if (!has_our_type(w)) return "we lack their type";
    if (!is_understood(product)) return "we do not know their kind of product";
    if (!is_required(product) && (w->ne[1] < FEWEST_ROWS)) return "it is faster on them";
    return NULL;
}

bool is_sometimes_left(const tensor *product) {
    return (loses_with_one_token(product) || has_loss(product->src[0], 1, SIZE_MAX, false)) &&
           may_lose(product);
}

bool should_take(const tensor *product) {
    if (!is_product(product)) return false;
    const tensor *w = product->src[0];
    const size_t slots = rows_of(product),
                 tokens = divide_up(slots, w->ne[2] * w->ne[3] + !rows_of(w));
    if ((is_too_little(w, slots, tokens) || has_loss(w, tokens, tokens, false)) &&
        may_lose(product))
        return false;
    return !why_never_taken(product);
}

/* Of ggml's kinds of repacking, x86's plain one has been measured against us. Its AMX buffer stores
 * and scales the tiles' sums after every 32 columns, which our own tiles need not do. */
static bool beats_repacking(const char *buffer_name) {
    if (strcmp(buffer_name, "AMX") == 0) return strcmp(swiglu_isa(), "avx512-amx") == 0;
    return strcmp(buffer_name, "CPU_REPACK") == 0 && instruction_set() != NEON;
}

/* We must beat the repacked weight in every batch, even if we end up borrowing it. */
bool should_claim(const tensor *product) {
    const tensor *w = product->src[0];
    if (!has_our_type(w)) return false;
    if (settings.exact) return true;
    if (w->ne[1] < FEWEST_ROWS) return false;
    if (settings.pack == PACK_EVERYTHING) return true;
    return beats_repacking(ggml.backend_buffer_name(w->buffer)) && !loses_with_one_token(product) &&
           !has_loss(w, 1, SIZE_MAX, true);
}
