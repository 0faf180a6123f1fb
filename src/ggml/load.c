/* The ways into the module. */
#include <string.h>

#include "hooks.h"
#include "lock.h"
#include "map.h"
#include "say.h"
#include "settings.h"
#include "system.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

static bool decline(const char *subject, const char *complaint) {
    say("swiglu: not active: %s %s", subject, complaint);
    return false;
}

static bool enter(device *cpu) {
    if (!read_settings()) return false;
    if (strcmp(swiglu_isa(), "portable") == 0)
        return decline("only our portable path is available,", "and ggml's own code is faster");
    say("swiglu %s: active on %s, with %s activations", swiglu_version(), swiglu_isa(),
        settings.exact ? "exact" : "rounded");
    enter_cpu_device(cpu);
    return true;
}

/* Two Python wheels may each bring a ggml. What we know of one need not hold for the other. */
static bool decline_other_copy(void *caller) {
    static map told;
    const uintptr_t copy = (uintptr_t)find_symbol(caller, "ggml_init");
    if (map_get(&told, copy)) return false;
    map_put(&told, copy, &told);
    return decline("this is a second copy of ggml in the process,", "and we serve only the first");
}

/* Whether the module is active in the caller's ggml. Only the lack of a CPU back end may pass, so
 * the rest is final. */
static bool start_once(void *caller, bool is_preloaded) {
    static atomic_bool locked;
    static bool is_settled, is_active;
    lock(&locked);
    if (!is_settled) {
        const char *complaint = probe_ggml(caller);
        device *cpu = complaint ? NULL : ggml.backend_dev_by_type(DEVICE_CPU);
        is_settled = complaint || cpu;
        if (complaint) decline("this program's ggml", complaint);
        if (!is_settled && !is_preloaded) decline("ggml's CPU back end", "must be loaded first");
        is_active = cpu && enter(cpu);
    }
    const bool serves = is_active && (sees_probed_ggml(caller) || decline_other_copy(caller));
    unlock(&locked);
    return serves;
}

static const char *registry_name(registry *ours) {
    (void)ours;
    return "SWIGLU";
}

static size_t device_count(registry *ours) {
    (void)ours;
    return 0;
}

/* ggml wants a registry from what it loads. Ours has the CPU's version, and no device. */
EXPORTED registry *ggml_backend_init(void);
registry *ggml_backend_init(void) {
    static word ours[MOST_WORDS];
    if (!start_once(__builtin_return_address(0), false)) return NULL;
    memcpy(ours, ggml.backend_dev_backend_reg(ggml.backend_dev_by_type(DEVICE_CPU)), sizeof(int));
    ours[word_for.registry_name] = (word)registry_name;
    ours[word_for.device_count] = (word)device_count;
    return (registry *)ours;
}

#ifndef _WIN32
/* Under LD_PRELOAD the next two stand before ggml's own. llama.cpp and whisper.cpp call this one
 * before they load a model. While it gives 0, they have yet to load their back ends. */
EXPORTED size_t ggml_backend_reg_count(void);
size_t ggml_backend_reg_count(void) {
    void *caller = __builtin_return_address(0), *symbol = find_symbol(caller, __func__);
    size_t (*count)(void);
    memcpy(&count, &symbol, sizeof count);
    if (!count || count() == 0) return 0;
    start_once(caller, true);
    return count();
}

/* Plain ggml programs may call nothing before this one. */
EXPORTED backend *ggml_backend_dev_init(device *d, const char *params);
backend *ggml_backend_dev_init(device *d, const char *params) {
    void *caller = __builtin_return_address(0), *symbol = find_symbol(caller, __func__);
    backend *(*start)(device *, const char *);
    memcpy(&start, &symbol, sizeof start);
    if (!start) return NULL;
    start_once(caller, true);
    return start(d, params);
}
#endif
