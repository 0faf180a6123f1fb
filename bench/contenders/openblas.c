#include "blas.h"
#include "contenders/contenders.h"
#include "contenders/sgemm_layer.h"

static void product(const struct matrix_stack *shape, const void *weights, size_t tokens,
                    const float *x, float *y) {
    blas_multiply("NT", tokens, shape->rows, shape->columns, x, weights, 0, y);
}

static void *load(const struct contender *contender, const struct workload *workload,
                  struct packing *packing) {
    (void)contender;
    return sgemm_layer_load(workload, packing, product);
}

const struct contender_family openblas_family = {
    .name = "openblas",
    .contenders = {{"openblas", false, IN_F32, load, sgemm_layer_prepare, sgemm_layer_run,
                    sgemm_layer_unload}}};
