#include "thresholds.h"

#include "infer/schedule.h"

const char *use_tuning_row(size_t random) {
    swiglu_chosen_tuning = &tunings[random % TUNING_ROWS];
    return active_tuning()->name;
}

size_t threshold_in_use(size_t random) {
    static const size_t others[] = {TALL_ITEM_TOKENS / MOST_ITEM_PANELS, TALL_MIXTURE_TOKENS, 256,
                                    512};
    const size_t i = random % (TOKEN_LIMITS + sizeof others / sizeof *others);
    return i < TOKEN_LIMITS ? active_tuning()->most_tokens[i] : others[i - TOKEN_LIMITS];
}
