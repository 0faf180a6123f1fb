/* Finding out, once, whether AMX may be used and works. */
#include "base/os.h"
#include "targets/dispatch.h"

/* A whole block of four registers, and a second part to add to it. */
enum { TRIAL_TOKENS = 2 * AMX_TOKENS, TRIAL_STRIPS = 2, TRIAL_PARTS = 2 };

/* Small whole numbers, so the sums are exact in any order. No two rows or tokens are alike. */
static int trial_weight(size_t row, size_t column) {
    return (int)((5 * row + 3 * column) % 37) - 18;
}
static int trial_input(size_t token, size_t column) {
    return (int)((7 * token + column) % 41) - 20;
}
static uint16_t small_bf16(int whole) { return (uint16_t)(bits_of((float)whole) >> 16); }

static bool has_trial_sums(const float *sums) {
    for (size_t token = 0; token < TRIAL_TOKENS; token++)
        for (size_t row = 0; row < TRIAL_STRIPS * STRIP; row++) {
            int sum = 0;
            for (size_t k = 0; k < TRIAL_PARTS * PART; k++)
                sum += trial_weight(row, k) * trial_input(token, k);
            if (sums[token * PANEL + row] != (float)sum) return false;
        }
    return true;
}

__attribute__((noinline)) static bool passes_amx_trial(void) {
    _Alignas(CACHE_LINE) uint16_t weights[TRIAL_PARTS][TRIAL_STRIPS][PART / 2][STRIP][2];
    _Alignas(CACHE_LINE) uint16_t inputs[TRIAL_PARTS][TRIAL_TOKENS][PART];
    _Alignas(CACHE_LINE) float sums[TRIAL_TOKENS * PANEL] = {0};
    for (size_t k = 0; k < TRIAL_PARTS * PART; k++) {
        for (size_t row = 0; row < TRIAL_STRIPS * STRIP; row++)
            weights[k / PART][row / STRIP][k % PART / 2][row % STRIP][k % 2] =
                small_bf16(trial_weight(row, k));
        for (size_t token = 0; token < TRIAL_TOKENS; token++)
            inputs[k / PART][token][k % PART] = small_bf16(trial_input(token, k));
    }
    multiply_fn *const multiply = products_of(BY_AMX, &format_BF16)->of[AMX_TILES];
    amx_shapes callers;
    active_amx_unit()->enter(&callers);
    for (size_t part = 0; part < TRIAL_PARTS; part++)
        multiply(&(slice_product){.weights = {.data = (const uint8_t *)weights[part],
                                              .stride = sizeof weights[0][0],
                                              .strips = TRIAL_STRIPS,
                                              .depth = PART},
                                  .input = inputs[part],
                                  .tokens = TRIAL_TOKENS,
                                  .sums = sums,
                                  .add = part > 0,
                                  .scratch = sums},
                 &NO_PREFETCHES);
    active_amx_unit()->leave(&callers);
    return has_trial_sums(sums);
}

_Atomic amx_verdict swiglu_amx_verdict;

/* Threads may race to try, and the first verdict stands. */
bool swiglu_amx_works(void) {
    amx_verdict known = swiglu_amx_verdict;
    if (known == AMX_UNTRIED)
        atomic_compare_exchange_strong(&swiglu_amx_verdict, &known,
                                       swiglu_os_allow_amx() && passes_amx_trial() ? AMX_WORKS
                                                                                   : AMX_UNUSABLE);
    return swiglu_amx_verdict == AMX_WORKS;
}
