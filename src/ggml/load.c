/* The ways into the module. It speaks on stderr, as most programs hide ggml's log. */
#include <stdio.h>
#include <stdlib.h>

#include "crew.h"
#include "hooks.h"
#include "system.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

static bool is_set_to(const char *value, const char *text) {
    return value && strcmp(value, text) == 0;
}

static registry *decline(const char *subject, const char *complaint) {
    fprintf(stderr, "swiglu: not active: %s %s\n", subject, complaint);
    return NULL;
}

static registry *enter(device *cpu) {
    static const char *const policies[] = {
        [PACK_IF_WISE] = "packs mapped weights that fit, and borrows the rest",
        [PACK_NEVER] = "borrows all weights, as SWIGLU_GGML_PACK is 0",
        [PACK_ALWAYS] = "packs all mapped weights, as SWIGLU_GGML_PACK is 1"};
    const char *exact = getenv("SWIGLU_GGML_EXACT"), *pack = getenv("SWIGLU_GGML_PACK");
    const settings chosen = {.exact = exact && *exact && !is_set_to(exact, "0"),
                             .pack = is_set_to(pack, "0")   ? PACK_NEVER
                                     : is_set_to(pack, "1") ? PACK_ALWAYS
                                                            : PACK_IF_WISE};
    if (pack && *pack && chosen.pack == PACK_IF_WISE)
        return decline("SWIGLU_GGML_PACK must be 0 or 1, but is", pack);
    if (is_set_to(swiglu_isa(), "portable"))
        return decline("only our portable path is available,", "and ggml's own code is faster");
    fprintf(stderr, "swiglu %s: active on %s, with %s activations; %s\n", swiglu_version(),
            swiglu_isa(), chosen.exact ? "exact" : "rounded", policies[chosen.pack]);
    return enter_cpu_device(cpu, chosen);
}

/* Null if the module declines. Only the lack of a CPU back end may pass, so the rest is final. */
static registry *start_once(void *caller, bool preloaded) {
    static atomic_bool locked;
    static bool settled;
    static registry *ours;
    lock(&locked);
    if (!settled) {
        const char *complaint = probe_ggml(caller);
        device *cpu = complaint ? NULL : ggml.backend_dev_by_type(DEVICE_CPU);
        settled = complaint || cpu;
        if (complaint) decline("this program's ggml", complaint);
        if (!settled && !preloaded) decline("ggml's CPU back end", "must be loaded first");
        if (cpu) ours = enter(cpu);
        if (ours && preloaded) ggml.backend_register(ours);
    }
    unlock(&locked);
    return ours;
}

EXPORTED registry *ggml_backend_init(void);
registry *ggml_backend_init(void) { return start_once(__builtin_return_address(0), false); }

#ifndef _WIN32
/* Under LD_PRELOAD this stands before ggml's own, which llama.cpp and whisper.cpp call before they
 * load a model. An empty registry is left so, as that is llama.cpp's sign to load its back ends. */
EXPORTED size_t ggml_backend_reg_count(void);
size_t ggml_backend_reg_count(void) {
    void *caller = __builtin_return_address(0), *symbol = find_symbol(caller, __func__);
    size_t (*count)(void);
    memcpy(&count, &symbol, sizeof count);
    if (!count || count() == 0) return 0;
    start_once(caller, true);
    return count();
}
#endif
