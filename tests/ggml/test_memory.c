/* Which weights are packed, and what that does to memory. The environment loads the module. */
#include "mock_memory.h"
#include "model.h"

/* ggml would repack gate and up, and not down. */
static const design mixture = {.name = "experts",
                               .type = GGML_TYPE_Q4_0,
                               .down_type = GGML_TYPE_Q8_0,
                               .glu = GGML_GLU_OP_SWIGLU,
                               .hidden = 1024,
                               .experts = 4,
                               .used = 2,
                               .scales = true};
static bool always, never; /* what SWIGLU_GGML_PACK says */
static struct ggml_backend_buffer_type repacking_memory;

static void check_what_is_packed(void) {
    for (loading how = MAPPED; how <= MAPPED_APART; how++) {
        model m = load_model(&mixture, how);
        CHECK(is_packed(&m, GATE) == !never && is_packed(&m, DOWN) == always &&
              is_packed(&m, OUTPUT) == always);
        free_model(&m);
    }
    model before = load_model(&mixture, MAPPED);
    repacking = NULL;
    model m = load_model(&mixture, MAPPED);
    CHECK(is_packed(&m, GATE) == always && is_packed(&before, GATE) == !never);
    repacking = &repacking_memory;
    free_model(&before);
    free_model(&m);
    m = load_model(&mixture, COPIED);
    free(run_on_cpu(&m, 1, 2));
    free_model(&m);
}

#ifndef _WIN32
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* The module reads these in place of the system's files: a path, and then its text. */
static const char *const *pretended;

FILE *fopen(const char *restrict filename, const char *restrict modes) {
    for (const char *const *file = pretended; file && *file; file += 2)
        if (strcmp(filename, *file) == 0) return fmemopen((void *)file[1], strlen(file[1]), "r");
    if (pretended && strncmp(filename, "/sys/fs/cgroup", 14) == 0) return NULL;
    return (__extension__(__typeof__(&fopen)) dlsym(RTLD_NEXT, "fopen"))(filename, modes);
}

/* Beside the model lies a table of 30 GB, of which a program reads a few rows. */
static void check_on_machine(bool fits, const char *const *files) {
    const size_t table_bytes = (size_t)30 << 30;
    design d = mixture;
    d.experts = 16; /* 9 MB */
    model m = load_model(&d, MAPPED);
    FILE *file = tmpfile();
    CHECK(file && ftruncate(fileno(file), (off_t)table_bytes) == 0);
    void *table = mmap(NULL, table_bytes, PROT_READ, MAP_SHARED, fileno(file), 0);
    ggml_backend_buffer_t buffer =
        ggml_backend_dev_buffer_from_host_ptr(cpu_device(), table, table_bytes, 0);
    pretended = files;
    CHECK(is_packed(&m, UP) == (always || (fits && !never)));
    pretended = NULL;
    ggml_backend_buffer_free(buffer);
    CHECK(munmap(table, table_bytes) == 0 && fclose(file) == 0);
    free_model(&m);
}

/* An eighth of the memory and 256 MB more stay free, so 300 MB leave 6.5. */
static void check_limits(void) {
#define MACHINE(kb, groups, ...)                                                                   \
    ((const char *const[]){"/proc/meminfo", ("MemFree: 1 kB\nMemAvailable:   " kb " kB\n"),        \
                           "/proc/self/cgroup", (groups), __VA_ARGS__, NULL})
#define GROUP(file) ("/sys/fs/cgroup/" file)
    check_on_machine(true, MACHINE("9000000", "0::/a\n", GROUP("a/memory.max"), "max\n"));
    check_on_machine(false, MACHINE("307200", "0::/\n", NULL));
    check_on_machine(false, MACHINE("100000", "0::/\n", NULL));
    check_on_machine(false, MACHINE("9000000", "0::/a/b\n", GROUP("a/memory.max"), "314572800\n"));
    check_on_machine(false, MACHINE("9000000", "0::/\n", GROUP("memory.high"), "1000\n"));
    check_on_machine(false, MACHINE("9000000", "0::/\n", GROUP("memory.max"), "900000000\n",
                                    GROUP("memory.current"), "890000000\n"));
    check_on_machine(true, MACHINE("9000000", "0::/\n", GROUP("memory.max"), "900000000\n",
                                   GROUP("memory.current"), "890000000\n", GROUP("memory.stat"),
                                   "anon 1\ninactive_file 300000000\nactive_file 300000000\n"));
    check_on_machine(false, MACHINE("9000000", "5:cpu:/\n4:memory:/host/a\n0::/\n",
                                    GROUP("memory/memory.limit_in_bytes"), "314572800\n"));
}

static long megabytes_of(const char *kind) {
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
 * huge page. ggml would not copy them, so by default other processes can share them all. */
static void check_private_memory(void) {
    const design d = {.name = "bf16",
                      .type = GGML_TYPE_BF16,
                      .down_type = GGML_TYPE_BF16,
                      .glu = GGML_GLU_OP_SWIGLU,
                      .hidden = 1024,
                      .experts = 64,
                      .used = 2};
    model m = load_model(&d, MAPPED_APART);
    for (size_t i = 0; i < m.mapped_bytes; i += 4096) (void)((volatile char *)m.mapping)[i];
    const long all = megabytes_of("VmRSS:"), own = megabytes_of("RssAnon:"),
               reserved = megabytes_of("VmData:");
    free(run_on_cpu(&m, 1, 1));
    CHECK(last_report.experts == 1);
    const long grown = megabytes_of("RssAnon:") - own;
    CHECK(always ? grown > 70 && megabytes_of("VmRSS:") < all : grown < 5);
    CHECK(megabytes_of("VmData:") - reserved < (always ? 110 : 5));
    free_model(&m);
    CHECK(megabytes_of("RssAnon:") < own + 20);
}

/* The copies would take 36 MB. Once that is refused, the program keeps what is left. */
static void check_under_ulimit(void) {
    design d = mixture;
    d.experts = 128;
    model m = load_model(&d, MAPPED);
    struct rlimit before;
    CHECK(getrlimit(RLIMIT_DATA, &before) == 0);
    const struct rlimit tight = {.rlim_cur = (rlim_t)(megabytes_of("VmData:") + 30) << 20,
                                 .rlim_max = before.rlim_max};
    CHECK(setrlimit(RLIMIT_DATA, &tight) == 0);
    free(run_on_cpu(&m, 1, 1));
    ggml_backend_buffer_t next =
        ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), 20 << 20);
    CHECK(last_report.experts == 1 && next && setrlimit(RLIMIT_DATA, &before) == 0);
    ggml_backend_buffer_free(next);
    free_model(&m);
}
#endif

int main(void) {
    const char *setting = getenv("SWIGLU_GGML_PACK");
    always = setting && *setting == '1';
    never = setting && *setting == '0';
    load_backends();
    repacking_memory = private_memory("CPU_REPACK", cpu_device());
    repacking = &repacking_memory;
    check_what_is_packed();
#ifndef _WIN32
    check_limits();
    check_private_memory();
    check_under_ulimit();
#endif
    return 0;
}
