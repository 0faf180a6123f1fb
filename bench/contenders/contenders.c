#include "contenders/contenders.h"

#include "blas.h"
#include "support.h"

#include <dlfcn.h>

/* ggml and ik_llama.cpp define the same symbols, and so do MKL and OpenBLAS. These flags keep a
 * module's symbols from the others, and make it prefer them to the program's. Binding is lazy
 * because an ik_llama.cpp without flash attention names functions that it lacks. */
static const struct contender_family *load_module(const char *path) {
    void *module = dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
    const struct contender_family *family = module ? dlsym(module, "bench_contender_family") : NULL;
    if (!family) die("cannot load a peer: %s", dlerror());
    return family;
}

const struct contender_family *const *contender_families(void) {
    static const char *const modules[] = {BENCH_PEER_MODULES NULL};
    static const struct contender_family *families[3 + COUNT_OF(modules)];
    if (families[0]) return families;
    size_t count = 0;
    families[count++] = &library_family;
#if BENCH_HAS_EARLIER
    families[count++] = &earlier_family;
#endif
    if (HAS_BLAS) families[count++] = &openblas_family;
    for (const char *const *path = modules; *path; path++) families[count++] = load_module(*path);
    return families;
}
