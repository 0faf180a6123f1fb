#include "settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "say.h"

struct settings settings;

typedef enum switch_value { UNSET, OFF, ON, UNKNOWN } switch_value;

static switch_value read_switch(const char *name) {
    const char *text = getenv(name);
    if (!text || !*text) return UNSET;
    if (strcmp(text, "0") == 0) return OFF;
    if (strcmp(text, "1") == 0) return ON;
    say("swiglu: not active: %s must be 0 or 1, but is %s", name, text);
    return UNKNOWN;
}

/* The library passes over a name that it does not know, and cannot say so. */
static void check_isa_name(void) {
    static const char *const names[] = {"",       "portable",    "avx2",        "avx2-vnni",
                                        "avx512", "avx512-vnni", "avx512-bf16", "avx512-amx",
                                        "neon",   "neon-dot",    "neon-i8mm"};
    const char *text = getenv("SWIGLU_ISA");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!text || strcasecmp(text, names[i]) == 0) return;
    say("swiglu: SWIGLU_ISA is %s, which names no instruction set, and is ignored", text);
}

bool read_settings(void) {
    const switch_value exact = read_switch("SWIGLU_GGML_EXACT");
    const switch_value pack = read_switch("SWIGLU_GGML_PACK");
    check_isa_name();
    settings.exact = exact == ON;
    settings.pack = pack == ON ? PACK_EVERYTHING : pack == OFF ? PACK_NOTHING : PACK_AS_GGML_WOULD;
    return exact != UNKNOWN && pack != UNKNOWN;
}
