/* The seam between training and whoever multiplies its matrices. */
#ifndef SWIGLU_TRAIN_PRODUCTS_H
#define SWIGLU_TRAIN_PRODUCTS_H

#include "gemm/gemm.h"
#include "ops/config.h"

/* With both `blas` and `builtin`, OpenBLAS takes every product that would not slow it down. */
typedef struct multiplier {
    bool blas, builtin;
    team workers;  /* for our GEMM, and for the passes between products */
    void *scratch; /* swiglu_gemm_scratch_bytes, if `builtin` */
    size_t longest_stride;
    const arithmetic *rounding; /* as in a matrix_product, and then without `blas` */
} multiplier;

/* What the workspace is sized for, which is ours unless the config names OpenBLAS. */
swiglu_status swiglu_plan_multiplier(const swiglu_config *config, const swiglu_batch *batch,
                                     multiplier *out);

/* Whether this build has OpenBLAS, and its sizes can hold the config's. */
bool swiglu_blas_takes(const swiglu_config *config);

/* Brings OpenBLAS into the default's plan, unless here and now it would hang, crawl or ignore the
 * batch's thread fields. */
void swiglu_prefer_blas(const swiglu_batch *batch, multiplier *plan);

/* Has our GEMM round to bf16, if the plan has it, the batch allows that and this CPU gains. */
void swiglu_prefer_bf16(const swiglu_batch *batch, multiplier *plan);

/* A factor or c of a single row may have any stride. */
void swiglu_multiply(const multiplier *with, const matrix_product *product);

#endif
