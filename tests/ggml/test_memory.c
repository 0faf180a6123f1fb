/* Which weights are packed, and what that does to memory. The environment loads the module. */
#include "model.h"

static const design mixture = {"experts",          GGML_TYPE_Q4_0, GGML_TYPE_Q8_0,
                               GGML_GLU_OP_SWIGLU, .experts = 8,   .used = 2};
static bool always, never; /* what SWIGLU_GGML_PACK says */

static void check_what_is_packed(void) {
    design d = mixture;
    model m = load_model(&d, MAPPED);
    CHECK(is_packed(&m, GATE) == !never && is_packed(&m, OUTPUT) == !never);
    free_model(&m);
    m = load_model(&d, MAPPED_NO_REPACK);
    CHECK(is_packed(&m, GATE) == always);
    free_model(&m);
    d.tied = true;
    m = load_model(&d, MAPPED);
    CHECK(!is_packed(&m, EMBEDDINGS) && is_packed(&m, DOWN) == !never);
    free_model(&m);
}

#ifndef _WIN32
#include <dlfcn.h>
#include <sys/mman.h>

/* The module reads these in place of the system's files: a path, and then its text. */
static const char *const *pretended;

FILE *fopen(const char *restrict filename, const char *restrict modes) {
    for (const char *const *file = pretended; file && *file; file += 2)
        if (strcmp(filename, *file) == 0) return fmemopen((void *)file[1], strlen(file[1]), "r");
    if (pretended && strncmp(filename, "/sys/fs/cgroup", 14) == 0) return NULL;
    return (__extension__(__typeof__(&fopen)) dlsym(RTLD_NEXT, "fopen"))(filename, modes);
}

static void check_on_machine(bool packs_dense, bool packs_experts, const char *const *files) {
    design d = mixture;
    d.experts = 128; /* 18 MB, beside 0.1 MB of other matrices */
    model m = load_model(&d, MAPPED);
    pretended = files;
    CHECK(is_packed(&m, O) == (always || (packs_dense && !never)));
    CHECK(is_packed(&m, UP) == (always || (packs_experts && !never)));
    pretended = NULL;
    free_model(&m);
}

/* An eighth of the memory and 256 MB more stay free, so 300 MB leave 6.5. */
static void check_limits(void) {
#define MACHINE(kb, groups, ...)                                                                   \
    ((const char *const[]){"/proc/meminfo", ("MemFree: 1 kB\nMemAvailable:   " kb " kB\n"),        \
                           "/proc/self/cgroup", (groups), __VA_ARGS__, NULL})
#define GROUP(file) ("/sys/fs/cgroup/" file)
    check_on_machine(true, true, MACHINE("9000000", "0::/a\n", GROUP("a/memory.max"), "max\n"));
    check_on_machine(true, false, MACHINE("307200", "0::/\n", NULL));
    check_on_machine(false, false, MACHINE("100000", "0::/\n", NULL));
    check_on_machine(true, false,
                     MACHINE("9000000", "0::/a/b\n", GROUP("a/memory.max"), "314572800\n"));
    check_on_machine(false, false, MACHINE("9000000", "0::/\n", GROUP("memory.high"), "1000\n"));
    check_on_machine(false, false,
                     MACHINE("9000000", "0::/\n", GROUP("memory.max"), "900000000\n",
                             GROUP("memory.current"), "890000000\n"));
    check_on_machine(true, true,
                     MACHINE("9000000", "0::/\n", GROUP("memory.max"), "900000000\n",
                             GROUP("memory.current"), "890000000\n", GROUP("memory.stat"),
                             "anon 1\ninactive_file 300000000\nactive_file 300000000\n"));
    check_on_machine(true, false,
                     MACHINE("9000000", "5:cpu:/\n4:memory:/host/a\n0::/\n",
                             GROUP("memory/memory.limit_in_bytes"), "314572800\n"));
}

/* Locking one page of a weight is within any user's limit. */
static void check_locked_weights_stay(void) {
    model m = load_model(&mixture, MAPPED);
    if (mlock((char *)m.tensors[GATE]->data + 65536, 1) == 0)
        CHECK(is_packed(&m, GATE) == always && is_packed(&m, DOWN) == !never);
    free_model(&m);
}

static long resident_mb(const char *kind) {
    char line[200];
    long kb = -1;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, kind, strlen(kind)) == 0) kb = strtol(line + strlen(kind), NULL, 10);
    CHECK(kb >= 0 && fclose(status) == 0);
    return kb >> 10;
}

/* The experts take 96 MB in the file, and compression takes 24% off. Each is far smaller than a
 * huge page. */
static void check_weights_are_resident_once(void) {
    const design d = {"bf16",         GGML_TYPE_BF16, GGML_TYPE_BF16, GGML_GLU_OP_SWIGLU,
                      .experts = 256, .used = 2};
    model m = load_model(&d, MAPPED);
    for (size_t i = 0; i < m.mapped_bytes; i += 4096) (void)((volatile char *)m.mapping)[i];
    const long all = resident_mb("VmRSS:"), own = resident_mb("RssAnon:");
    free(run_on_cpu(&m, 1, 2));
    CHECK(resident_mb("RssAnon:") > own + 70 && resident_mb("VmRSS:") < all);
    free_model(&m);
    CHECK(resident_mb("RssAnon:") < own + 20);
}
#endif

int main(void) {
    const char *setting = getenv("SWIGLU_GGML_PACK");
    always = setting && *setting == '1';
    never = setting && *setting == '0';
    load_backends();
    check_what_is_packed();
#ifndef _WIN32
    check_limits();
    check_locked_weights_stay();
    if (!never) check_weights_are_resident_once();
#endif
    return 0;
}
