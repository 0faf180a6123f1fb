/* Who multiplies. The linker sends three of the library's calls through here. */
#include <cblas.h>
#include <omp.h>
#include <unistd.h>

#include "support/cases.h"
#include "support/process.h"

/* Large enough for OpenBLAS to use its threads. */
enum { TOKENS = 96, D = 96, H = 128, PRODUCTS = 8 };

static size_t quota = SIZE_MAX, blas_products;
static char *core = "Haswell";

size_t mock_quota(void) __asm__("__wrap_swiglu_os_cpu_quota");
size_t mock_quota(void) { return quota; }

char *mock_core(void) __asm__("__wrap_openblas_get_corename");
char *mock_core(void) { return core; }

__typeof__(cblas_sgemm) real_sgemm __asm__("__real_cblas_sgemm");
__typeof__(cblas_sgemm) counted_sgemm __asm__("__wrap_cblas_sgemm");
void counted_sgemm(enum CBLAS_ORDER order, enum CBLAS_TRANSPOSE a_form, enum CBLAS_TRANSPOSE b_form,
                   blasint m, blasint n, blasint k, float alpha, const float *a, blasint lda,
                   const float *b, blasint ldb, float beta, float *c, blasint ldc) {
    blas_products++;
    real_sgemm(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

static training_step step;

static void start_step(void) {
    if (count_own_cpus() < 2 || openblas_get_parallel() != OPENBLAS_OPENMP) skip();
    omp_set_num_threads(2);
    step = random_training_step(&(training_case){
        .config = {.d_model = D, .d_hidden = H}, .tokens = TOKENS, .threads = DEFAULT_THREADS});
}

static size_t products_on_blas(swiglu_gemm gemm) {
    step.options.config.gemm = gemm;
    blas_products = 0;
    return swiglu_backward(&step.options.config, &step.weights, &step.batch, &step.grads) ==
                   SWIGLU_OK
               ? blas_products
               : SIZE_MAX;
}

static bool takes_blas(void) { return products_on_blas(SWIGLU_GEMM_DEFAULT) == PRODUCTS; }

static bool takes_blas_only_by_name(void) {
    const int threads = omp_get_max_threads();
    return products_on_blas(SWIGLU_GEMM_DEFAULT) == 0 &&
           products_on_blas(SWIGLU_GEMM_BLAS) == PRODUCTS && omp_get_max_threads() == threads;
}

TEST(the_thread_fields_are_obeyed) {
    start_step();
    assert_true(takes_blas());
    step.batch.threads = 2;
    assert_true(takes_blas());
    omp_set_num_threads(1);
    assert_true(takes_blas_only_by_name());
    step.batch.threads = 0;
    assert_true(takes_blas());
    omp_set_num_threads(2);
    step.batch.threads = 1;
    assert_true(takes_blas_only_by_name());
    USE_THREADS(step.batch, POOL_OF_FOUR);
    assert_true(takes_blas_only_by_name());
}

TEST(nothing_hangs_where_openmp_withholds_threads) {
    start_step();
    omp_set_dynamic(true);
    assert_true(takes_blas_only_by_name());
    omp_set_dynamic(false);
    omp_set_max_active_levels(0);
    assert_true(takes_blas_only_by_name());
    omp_set_max_active_levels(1);
    assert_true(takes_blas());
    assert_true(holds_in_a_child(takes_blas_only_by_name));
}

TEST(nothing_hangs_under_a_thread_limit) {
    start_step();
    assert_true(takes_blas_only_by_name());
    check_step(&step);
}

TEST(too_few_cpus_or_too_old_kernels_get_ours) {
    start_step();
    quota = 1;
    assert_true(takes_blas_only_by_name());
    quota = SIZE_MAX;
    core = "Prescott";
    assert_true(strstr(swiglu_isa(), "avx") ? takes_blas_only_by_name() : takes_blas());
    core = "Haswell";
}

TEST(tiny_values_get_ours) {
    start_step();
    float *dy = random_floats(TOKENS * D, 1);
    step.grads.dy = dy;
    memset(dy, 0, TOKENS * D / 2 * sizeof(float));
    assert_true(takes_blas());
    for (size_t i = TOKENS * D * 3 / 4; i < TOKENS * D; i++) dy[i] *= 1e-33f;
    assert_int_equal(products_on_blas(SWIGLU_GEMM_DEFAULT), 2); /* the projections of x */
    assert_int_equal(products_on_blas(SWIGLU_GEMM_BLAS), PRODUCTS);
    step.grads.dy = random_floats(TOKENS * D, 1);
    step.weights.down = random_floats(D * H, 1e-40f);
    assert_int_equal(products_on_blas(SWIGLU_GEMM_DEFAULT), PRODUCTS - 1);
}

static size_t give_workspace(swiglu_gemm gemm) {
    step.options.config.gemm = gemm;
    assert_ok(swiglu_backward_workspace_bytes(&step.options.config, &step.batch,
                                              &step.batch.workspace_bytes));
    step.batch.workspace = guarded(step.batch.workspace_bytes);
    return step.batch.workspace_bytes;
}

TEST(the_defaults_workspace_serves_either_and_that_of_blas_serves_the_default) {
    start_step();
    const size_t full = give_workspace(SWIGLU_GEMM_DEFAULT);
    assert_true(takes_blas());
    assert_int_equal(products_on_blas(SWIGLU_GEMM_BUILTIN), 0);
    step.batch.threads = 1;
    assert_true(takes_blas_only_by_name());

    step.batch.threads = 0;
    assert_true(give_workspace(SWIGLU_GEMM_BLAS) < full);
    assert_true(takes_blas());
    assert_true(holds_in_a_child(takes_blas));
    step.batch.workspace_bytes--;
    char words[32];
    snprintf(words, sizeof words, "workspace %zu", full);
    assert_refused(swiglu_backward(&step.options.config, &step.weights, &step.batch, &step.grads),
                   SWIGLU_ERROR_BUFFER, words);
}

/* With an argument, it expects OMP_THREAD_LIMIT=1. */
int main(int argc, char **argv) {
    (void)argv;
    alarm(120);
    if (argc > 1) return RUN_TESTS(CASE(nothing_hangs_under_a_thread_limit));
    return RUN_TESTS(
        CASE(the_thread_fields_are_obeyed), CASE(nothing_hangs_where_openmp_withholds_threads),
        CASE(too_few_cpus_or_too_old_kernels_get_ours), CASE(tiny_values_get_ours),
        CASE(the_defaults_workspace_serves_either_and_that_of_blas_serves_the_default));
}
