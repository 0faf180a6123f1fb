/* Intel's MKL: plain sgemm, and sgemm on weights packed beforehand. */
#include "contenders/sgemm_layer.h"
#include "support.h"

#include <mkl.h>
#include <stdio.h>
#include <stdlib.h>

static void plain_product(const struct matrix_stack *shape, const void *weights, size_t tokens,
                          const float *x, float *y) {
    int m = (int)tokens, n = (int)shape->rows, k = (int)shape->columns;
    if (m == 1)
        cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, weights, k, x, 1, 0, y, 1);
    else
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, x, k, weights, k, 0, y, n);
}

static void packed_product(const struct matrix_stack *shape, const void *weights, size_t tokens,
                           const float *x, float *y) {
    int m = (int)tokens, n = (int)shape->rows, k = (int)shape->columns;
    cblas_sgemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, m, n, k, x, k, weights, k, 0, y,
                        n);
}

static void *load(const struct contender *contender, const struct workload *workload,
                  struct packing *packing) {
    mkl_set_dynamic(0);
    mkl_set_num_threads(workload->threads);
    return sgemm_layer_load(workload, packing, contender->packs ? packed_product : plain_product);
}

static void free_packed(const struct sgemm_layer *layer) {
    for (int i = 0; i < MATRICES; i++)
        if (layer->stacks[i].first.data != layer->workload->stacks[i].first.data)
            free((void *)layer->stacks[i].first.data);
}

/* MKL's layout may depend on the token count, so each batch size gets its own. */
static void prepare_packed(void *state, const struct job *job) {
    struct sgemm_layer *layer = state;
    sgemm_layer_prepare(layer, job);
    free_packed(layer);
    *layer->packing = (struct packing){0};
    for (int i = 0; i < MATRICES; i++) {
        const struct matrix_stack *source = &layer->workload->stacks[i];
        int m = (int)job->tokens, n = (int)source->rows, k = (int)source->columns;
        size_t bytes = (cblas_sgemm_pack_get_size(CblasBMatrix, m, n, k) + 4095) / 4096 * 4096;
        /* It asks for megabytes however small the matrix, and tiny ones have thousands of copies.
         */
        size_t copies = layer->copies[i] = smaller(
            layer->workload->copies, 1 + 8 * layer->workload->copies * source->bytes / bytes);
        char *packed = allocate_resident(copies, bytes);
        double start = now();
        for (size_t copy = 0; copy < copies; copy++)
            cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, CblasTrans, m, n, k, 1,
                             stack_matrix(source, copy), k, (float *)(packed + copy * bytes));
        layer->packing->seconds += (now() - start) / (double)copies;
        layer->packing->bytes += bytes;
        layer->stacks[i].first.data = packed;
        layer->stacks[i].bytes = bytes;
    }
}

static void unload_packed(void *state) {
    free_packed(state);
    sgemm_layer_unload(state);
}

/* MKL chooses its kernels by the CPU's maker as well as its features, so say what it chose. */
static const char *describe(void) {
    static char text[512];
    MKLVersion version;
    mkl_get_version(&version);
    snprintf(text, sizeof text, "MKL %d.%d, with its kernels for: %s", version.MajorVersion,
             version.UpdateVersion, version.Processor);
    return text;
}

EXPORTED const struct contender_family bench_contender_family = {
    .name = "mkl",
    .describe = describe,
    .contenders = {
        {"mkl", false, IN_F32, load, sgemm_layer_prepare, sgemm_layer_run, sgemm_layer_unload},
        {"mkl-packed", true, IN_F32, load, prepare_packed, sgemm_layer_run, unload_packed}}};
