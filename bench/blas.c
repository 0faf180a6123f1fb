#include "blas.h"

#include <swiglu.h>

#if BENCH_HAS_BLAS

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

void blas_use_threads(int threads) { openblas_set_num_threads(threads); }

bool blas_has_own_pool(void) { return openblas_get_parallel() == OPENBLAS_THREAD; }

static bool runs_core(const char *const *names) {
    while (*names && strcasecmp(*names, openblas_get_corename()) != 0) names++;
    return *names;
}

/* OpenBLAS takes a CPU that is newer than itself for a very old one. */
static void warn_of_old_kernels(void) {
    static const char *const avx512[] = {"SkylakeX", "Cooperlake", "SapphireRapids", NULL};
    static const char *const avx2[] = {"Haswell", "Zen", NULL};
    const char *better = NULL;
    if (strstr(swiglu_isa(), "avx512") && !runs_core(avx512)) better = avx512[0];
    if (strstr(swiglu_isa(), "avx2") && !runs_core(avx512) && !runs_core(avx2)) better = avx2[0];
    if (better)
        report_warning("OpenBLAS runs its %s kernels, which leave part of this CPU unused. Set "
                       "OPENBLAS_CORETYPE=%s",
                       openblas_get_corename(), better);
}

void report_blas(json_object *machine) {
    static const char *const threading[] = {[OPENBLAS_SEQUENTIAL] = "serial",
                                            [OPENBLAS_THREAD] = "pthread",
                                            [OPENBLAS_OPENMP] = "openmp"};
    /* With several builds installed, the one that was linked need not be the one loaded. */
    Dl_info library = {.dli_fname = ""};
    dladdr(openblas_get_corename(), &library);
    char *resolved = realpath(library.dli_fname, NULL);
    const char *path = resolved ? resolved : library.dli_fname;
    int parallel = openblas_get_parallel();

    json_object *blas = put_object(machine, "blas");
    put_text(blas, "config", openblas_get_config());
    put_text(blas, "kernels", openblas_get_corename());
    put_text(blas, "threading", threading[parallel]);
    put_text(blas, "path", path);
    report_line("BLAS:    %s\n         %s build, from %s", openblas_get_config(),
                threading[parallel], path);
    free(resolved);

    warn_of_old_kernels();
    if (parallel != OPENBLAS_OPENMP)
        report_warning("this is OpenBLAS's %s build, %s. Prefer libopenblas-openmp-dev",
                       threading[parallel],
                       blas_has_own_pool() ? "whose idle workers compete with OpenMP's"
                                           : "which uses one thread");
}

void blas_multiply(const char *forms, size_t m, size_t n, size_t k, const float *a, const float *b,
                   float beta, float *c) {
    bool a_turned = forms[0] == 'T', b_turned = forms[1] == 'T';
    /* sgemm would repack the whole of b even for one row. */
    if (m == 1 && b_turned)
        cblas_sgemv(CblasRowMajor, CblasNoTrans, (int)n, (int)k, 1, b, (int)k, a, 1, beta, c, 1);
    else if (m == 1)
        cblas_sgemv(CblasRowMajor, CblasTrans, (int)k, (int)n, 1, b, (int)n, a, 1, beta, c, 1);
    else
        cblas_sgemm(CblasRowMajor, a_turned ? CblasTrans : CblasNoTrans,
                    b_turned ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, a,
                    (int)(a_turned ? m : k), b, (int)(b_turned ? k : n), beta, c, (int)n);
}

#else

#include "support.h"

void blas_use_threads(int threads) { (void)threads; }

bool blas_has_own_pool(void) { return false; }

void report_blas(json_object *machine) {
    put_null(machine, "blas");
    report_line("BLAS:    none; the built-in GEMM does every product");
}

void blas_multiply(const char *forms, size_t m, size_t n, size_t k, const float *a, const float *b,
                   float beta, float *c) {
    (void)forms;
    (void)m;
    (void)n;
    (void)k;
    (void)a;
    (void)b;
    (void)beta;
    (void)c;
    die("this build has no BLAS");
}

#endif
