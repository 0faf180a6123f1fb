/* The two ways into the module, and the check that the program has the ggml it was built for. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "device.h"

#define EXPORTED __attribute__((visibility("default")))

struct imports ggml;

/* A ggml that was opened privately is seen only through the library that calls us. The handle stays
 * open, so that it stays loaded. */
static void *scope_of(void *caller) {
    Dl_info info;
    void *library = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library ? library : RTLD_DEFAULT;
}

/* Returns the name of a function that is missing, or null. It searches as the linker does. */
static const char *find_imports(void *scope) {
#define IMPORT_ENTRY(name) {"ggml_" #name, &ggml.name},
    static const struct {
        const char *name;
        void *field;
    } entries[] = {IMPORTS(IMPORT_ENTRY)};
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        void *symbol = dlsym(RTLD_DEFAULT, entries[i].name);
        if (!symbol) symbol = dlsym(scope, entries[i].name);
        if (!symbol) return entries[i].name;
        memcpy(entries[i].field, &symbol, sizeof symbol);
    }
    return NULL;
}

/* ggml's hash is cut short, and may end in "-dirty". */
static bool commits_differ(const char *ours, const char *theirs) {
    if (strcmp(ours, "unknown") == 0) return false;
    return strncmp(ours, theirs, strspn(theirs, "0123456789abcdef")) != 0;
}

/* Each getter returns the field after a table of functions. Given words that point to themselves,
 * it shows how long ggml's table is, and calls nothing through it. */
static bool tables_match(void) {
    enum { WORDS = 256 };
    void *words[WORDS];
    for (size_t i = 0; i < WORDS; i++) words[i] = &words[i];
    void *probe = words;
#define READS(getter, type, field) ((char *)getter(probe) == (char *)probe + offsetof(type, field))
    return READS(ggml.backend_buft_get_device, struct ggml_backend_buffer_type, device) &&
           READS(ggml.backend_buffer_get_type, struct ggml_backend_buffer, buft) &&
           READS(ggml.backend_get_device, struct ggml_backend, device) &&
           READS(ggml.backend_dev_backend_reg, struct ggml_backend_device, reg);
}

/* Operations are numbered in order, so one that is added or removed moves all after it. */
static bool operations_match(void) {
#define IS_NAMED(op) (strcmp(ggml.op_name(GGML_OP_##op), #op) == 0)
    return IS_NAMED(MUL_MAT_ID) && IS_NAMED(ROPE) && IS_NAMED(CUSTOM) && IS_NAMED(GLU);
}

static bool tensors_match(void) {
    struct ggml_context *context = ggml.init((struct ggml_init_params){.mem_size = 4096});
    if (!context) return false;
    const struct ggml_tensor *made =
        ggml.custom_4d(context, GGML_TYPE_F32, 2, 3, 1, 1, NULL, 0, NULL, 1, NULL);
    const bool match = made->ne[1] == 3 && made->op == GGML_OP_CUSTOM && made->data == made + 1;
    ggml.free(context);
    return match;
}

/* Prints the reason if it does not. Each check makes the next one safe. */
static bool ggml_matches(void *scope) {
    char reason[200];
    const char *missing = find_imports(scope);
    if (ggml.version && strcmp(ggml.version(), BUILT_FOR_VERSION) != 0)
        snprintf(reason, sizeof reason, "is version %s", ggml.version());
    else if (missing)
        snprintf(reason, sizeof reason, "exports no %s", missing);
    else if (commits_differ(BUILT_FOR_COMMIT, ggml.commit()))
        snprintf(reason, sizeof reason, "is commit %s, not %.12s", ggml.commit(), BUILT_FOR_COMMIT);
    else if (!tables_match() || !tensors_match() || !operations_match())
        snprintf(reason, sizeof reason, "has another back-end interface");
    else
        return true;
    fprintf(stderr,
            "swiglu: not active: built for ggml %s, but this program's ggml %s. Rebuild with "
            "SWIGLU_GGML_SOURCE set to the source of the program's shared ggml.\n",
            BUILT_FOR_VERSION, reason);
    return false;
}

/* The line goes to stderr, because most of llama.cpp's programs hide ggml's log. */
static ggml_backend_reg_t start(void *caller) {
    if (!ggml_matches(scope_of(caller))) return NULL;
    const char *setting = getenv("SWIGLU_GGML_EXACT");
    const bool exact = setting && *setting && strcmp(setting, "0") != 0;
    fprintf(stderr, "swiglu %s: active on %s, with %s activations\n", swiglu_version(),
            swiglu_isa(), exact ? "exact" : "rounded");
    return open_registry(exact);
}

/* Null if the module declines. */
static ggml_backend_reg_t start_once(void *caller, bool registers_itself) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool started;
    static ggml_backend_reg_t registry;
    pthread_mutex_lock(&lock);
    if (!started) {
        registry = start(caller);
        if (registry && registers_itself) ggml.backend_register(registry);
    }
    started = true;
    pthread_mutex_unlock(&lock);
    return registry;
}

EXPORTED ggml_backend_reg_t ggml_backend_init(void);
ggml_backend_reg_t ggml_backend_init(void) {
    return start_once(__builtin_return_address(0), false);
}

/* Under LD_PRELOAD this stands before ggml's own, which llama.cpp calls before it loads any model.
 * An empty registry is left so, as that is llama.cpp's sign to load its own back ends. */
EXPORTED size_t ggml_backend_reg_count(void) {
    void *caller = __builtin_return_address(0);
    void *symbol = dlsym(RTLD_NEXT, __func__);
    if (!symbol) symbol = dlsym(scope_of(caller), __func__);
    size_t (*count)(void) = AS(size_t(*)(void), symbol);
    if (!count || count == ggml_backend_reg_count || count() == 0) return 0;
    start_once(caller, true);
    return count();
}
