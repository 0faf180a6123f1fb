#include "train/products.h"

#ifdef SWIGLU_HAS_BLAS

#include <cblas.h>
#include <limits.h>

static swiglu_status choose_blas(const swiglu_config *config, multiplier *out) {
    if (config->d_model > INT_MAX || config->d_hidden > INT_MAX / 2)
        return FAIL(SWIGLU_ERROR_TOO_LARGE,
                    "d_model %zu or d_hidden %zu is too large for BLAS, which counts to %d",
                    config->d_model, config->d_hidden, INT_MAX);
    out->blas = true;
    out->longest_stride = INT_MAX;
    /* The idle workers of OpenBLAS's pthread build spin, and would fight ours for the cores. */
    if (openblas_get_parallel() == OPENBLAS_THREAD) out->workers.size = 1;
    return SWIGLU_OK;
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

#endif

swiglu_status swiglu_choose_multiplier(const swiglu_config *config, const swiglu_batch *batch,
                                       multiplier *out) {
    *out = (multiplier){.longest_stride = SIZE_MAX};
    TRY(batch_team(batch, &out->workers));
#ifdef SWIGLU_HAS_BLAS
    if (config->gemm != SWIGLU_GEMM_BUILTIN) return choose_blas(config, out);
#else
    if (config->gemm == SWIGLU_GEMM_BLAS)
        return FAIL(SWIGLU_ERROR_UNSUPPORTED,
                    "gemm is SWIGLU_GEMM_BLAS, but this build has no BLAS");
#endif
    return SWIGLU_OK;
}

void swiglu_multiply(const multiplier *with, const matrix_product *product) {
#ifdef SWIGLU_HAS_BLAS
    if (with->blas) {
        multiply_by_blas(product);
        return;
    }
#endif
    swiglu_builtin_gemm(product, &with->workers, with->scratch);
}
