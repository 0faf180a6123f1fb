/* Goes through OpenBLAS. Valid as C and as C++. */
#include <stdio.h>

#include <swiglu.h>

int main(void) {
    static swiglu_config config;
    static swiglu_weights weights;
    static swiglu_batch batch;
    static swiglu_grads grads;
    static float ones[] = {1, 1}, two = 2, y[2], dgate;
    config.d_model = config.d_hidden = 1;
    config.gemm = SWIGLU_GEMM_BLAS;
    weights.gate = weights.down = batch.x = grads.dy = ones;
    weights.up = &two;
    batch.tokens = 2;
    batch.y = y;
    grads.gate = &dgate;
    if (swiglu_forward(&config, &weights, &batch) == SWIGLU_OK &&
        swiglu_backward(&config, &weights, &batch, &grads) == SWIGLU_OK && y[1] > 1.462116f &&
        y[1] < 1.462118f && dgate > 3.71068f && dgate < 3.71069f)
        return 0;
    fprintf(stderr, "y is %g and dgate %g. %s\n", y[1], dgate, swiglu_last_error());
    return 1;
}
