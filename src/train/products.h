/* The seam between training and whoever multiplies its matrices. */
#ifndef SWIGLU_TRAIN_PRODUCTS_H
#define SWIGLU_TRAIN_PRODUCTS_H

#include "gemm/gemm.h"
#include "ops/config.h"

typedef struct multiplier {
    bool blas;
    team workers;  /* for our GEMM, and for the passes between products */
    void *scratch; /* swiglu_gemm_scratch_bytes, unless `blas` */
    size_t longest_stride;
} multiplier;

swiglu_status swiglu_choose_multiplier(const swiglu_config *config, const swiglu_batch *batch,
                                       multiplier *out);

/* A factor or c of a single row may have any stride. */
void swiglu_multiply(const multiplier *with, const matrix_product *product);

#endif
