#include "train/products.h"

#ifdef SWIGLU_HAS_BLAS

#include <cblas.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/os.h"

bool swiglu_blas_takes(const swiglu_config *config) {
    return config->d_model <= INT_MAX && config->d_hidden <= INT_MAX / 2;
}

static void use_blas(multiplier *plan) {
    plan->blas = true;
    plan->longest_stride = INT_MAX;
    /* The idle workers of OpenBLAS's pthread build spin, and would fight ours for the cores. */
    if (openblas_get_parallel() == OPENBLAS_THREAD) plan->workers.size = 1;
}

static size_t blas_threads(void) {
#ifdef _OPENMP
    if (openblas_get_parallel() == OPENBLAS_OPENMP)
        return omp_in_parallel() ? 1 : (size_t)omp_get_max_threads();
#endif
    return (size_t)openblas_get_num_threads();
}

/* Its OpenMP build waits for every thread that it asked for, whether or not it got them. */
static bool blas_would_hang(void) {
    if (openblas_get_parallel() != OPENBLAS_OPENMP || blas_threads() == 1) return false;
    if (swiglu_os_lost_threads()) return true;
#ifdef _OPENMP
    return omp_get_dynamic() || omp_get_max_active_levels() == 0 ||
           (size_t)omp_get_thread_limit() < blas_threads();
#else
    return getenv("OMP_DYNAMIC") || getenv("OMP_MAX_ACTIVE_LEVELS") || getenv("OMP_THREAD_LIMIT");
#endif
}

/* It takes a CPU that is newer than itself for one of these, none of which has AVX2. */
static bool blas_underrates_the_cpu(void) {
    static const char *const old_cores[] = {
        "Unknown",   "Katmai", "Prescott",  "Core2",       "Penryn",     "Dunnington",
        "Nehalem",   "Atom",   "Nano",      "Sandybridge", "Opteron",    "Opteron_SSE3",
        "Barcelona", "Bobcat", "Bulldozer", "Piledriver",  "Steamroller"};
    if (strncmp(swiglu_isa(), "avx", 3) != 0) return false;
    const char *core = openblas_get_corename();
    for (size_t i = 0; i < sizeof old_cores / sizeof *old_cores; i++)
        if (strcasecmp(core, old_cores[i]) == 0) return true;
    return false;
}

/* How many threads OpenBLAS may take without crowding the CPUs or exceeding the batch's number. */
static size_t threads_left_to_blas(const swiglu_batch *batch, const team *workers) {
#ifdef _OPENMP
    (void)batch;
    return swiglu_usable_threads(workers);
#else
    (void)workers;
    cpu_mask cpus = {0};
    swiglu_os_add_thread_cpus(&cpus);
    return min_size(swiglu_os_count_cpus(&cpus),
                    or_default((size_t)batch->threads, swiglu_os_cpu_quota()));
#endif
}

void swiglu_prefer_blas(const swiglu_batch *batch, multiplier *plan) {
    if (batch->threads == 1 || batch->parallel_for) return;
    if (swiglu_os_lost_threads() || blas_would_hang() || blas_underrates_the_cpu()) return;
    const size_t threads = blas_threads();
    if (threads > threads_left_to_blas(batch, &plan->workers)) return;
    /* Where the batch names no number, a lower setting for OpenBLAS is the user's wish. */
    if (batch->threads && threads < swiglu_usable_threads(&plan->workers)) return;
    use_blas(plan);
}

/* Whether a sample holds a value below 2^-63, of which two make a subnormal product. */
static bool sample_is_tiny(const factor *f, size_t rows, size_t k, size_t samples) {
    const uint64_t height = f->transposed ? k : rows;
    const uint64_t width = f->transposed ? rows : k;
    /* Steps of an irrational share of each side spread evenly over both rows and columns. */
    for (uint32_t down = 0, across = 0; samples--; down += 0xC13FA9A9, across += 0x91E10DA5) {
        const float value = f->data[(down * height >> 32) * f->stride + (across * width >> 32)];
        const uint32_t magnitude = bits_of(value) & INT32_MAX;
        if (magnitude && magnitude < bits_of(0x1p-63F)) return true;
    }
    return false;
}

/* Some CPUs take a hundred cycles over each subnormal, and we cannot make OpenBLAS's threads flush
 * them. A few do little harm, so a sample that costs about a hundredth of the product will do. */
static bool blas_would_meet_subnormals(const matrix_product *p) {
    enum { MULTIPLY_ADDS_PER_SAMPLE = 1 << 16, FEWEST_SAMPLES = 32, MOST_SAMPLES = 4096 };
    const size_t work = saturating_product(p->m * p->n, p->k) / MULTIPLY_ADDS_PER_SAMPLE;
    const size_t samples = min_size(FEWEST_SAMPLES + work, MOST_SAMPLES);
    return sample_is_tiny(&p->a, p->m, p->k, samples) || sample_is_tiny(&p->b, p->n, p->k, samples);
}

static int stride_of(size_t stride, size_t rows, size_t width) {
    return (int)(rows == 1 ? width : stride);
}

static void multiply_by_blas(const matrix_product *p) {
    const int m = (int)p->m;
    const int n = (int)p->n;
    const int k = (int)p->k;
    const float beta = p->add ? 1 : 0;
    const int lda =
        p->a.transposed ? stride_of(p->a.stride, p->k, p->m) : stride_of(p->a.stride, p->m, p->k);
    const int ldb =
        p->b.transposed ? stride_of(p->b.stride, p->k, p->n) : stride_of(p->b.stride, p->n, p->k);
    /* sgemm would repack all of b for its one row, and take four times as long. */
    if (m == 1 && !p->a.transposed) {
        cblas_sgemv(CblasRowMajor, p->b.transposed ? CblasTrans : CblasNoTrans,
                    p->b.transposed ? k : n, p->b.transposed ? n : k, 1, p->b.data, ldb, p->a.data,
                    1, beta, p->c, 1);
        return;
    }
    cblas_sgemm(CblasRowMajor, p->a.transposed ? CblasTrans : CblasNoTrans,
                p->b.transposed ? CblasNoTrans : CblasTrans, m, n, k, 1, p->a.data, lda, p->b.data,
                ldb, beta, p->c, stride_of(p->c_stride, p->m, p->n));
}

/* Where it would hang, it runs on the calling thread. OpenMP keeps this setting for each thread. */
static void multiply_without_hanging(const matrix_product *p) {
#ifdef _OPENMP
    if (blas_would_hang()) {
        const int threads = omp_get_max_threads();
        omp_set_num_threads(1);
        multiply_by_blas(p);
        omp_set_num_threads(threads);
        return;
    }
#endif
    multiply_by_blas(p);
}

static swiglu_status plan_for_blas(const swiglu_config *config, multiplier *plan) {
    if (!swiglu_blas_takes(config))
        return FAIL(SWIGLU_ERROR_TOO_LARGE,
                    "d_model %zu or d_hidden %zu is too large for BLAS, which counts to %d",
                    config->d_model, config->d_hidden, INT_MAX);
    use_blas(plan);
    return SWIGLU_OK;
}

#else

bool swiglu_blas_takes(const swiglu_config *config) {
    (void)config;
    return false;
}

void swiglu_prefer_blas(const swiglu_batch *batch, multiplier *plan) {
    (void)batch;
    (void)plan;
}

static swiglu_status plan_for_blas(const swiglu_config *config, multiplier *plan) {
    (void)config;
    (void)plan;
    return FAIL(SWIGLU_ERROR_UNSUPPORTED, "gemm is SWIGLU_GEMM_BLAS, but this build has no BLAS");
}

#endif

swiglu_status swiglu_plan_multiplier(const swiglu_config *config, const swiglu_batch *batch,
                                     multiplier *out) {
    *out = (multiplier){.builtin = config->gemm != SWIGLU_GEMM_BLAS, .longest_stride = SIZE_MAX};
    TRY(batch_team(batch, &out->workers));
    return out->builtin ? SWIGLU_OK : plan_for_blas(config, out);
}

void swiglu_prefer_bf16(const swiglu_batch *batch, multiplier *plan) {
    if (!batch->mixed_precision || !plan->builtin) return;
    const arithmetic *fastest = swiglu_choose_arithmetic(
        swiglu_mixed_options(&format_F32, &swiglu_f32_arithmetic), batch->tokens);
    if (rounds_inputs(fastest)) plan->rounding = fastest;
}

void swiglu_multiply(const multiplier *with, const matrix_product *product) {
#ifdef SWIGLU_HAS_BLAS
    if (with->blas && !(with->builtin && blas_would_meet_subnormals(product))) {
        multiply_without_hanging(product);
        return;
    }
#endif
    matrix_product ours = *product;
    ours.rounding = with->rounding;
    swiglu_builtin_gemm(&ours, &with->workers, with->scratch);
}
