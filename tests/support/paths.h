/* Every layout and arithmetic, for short batches. A test that loops over these, on a matrix of
 * PATH_ROWS rows, reaches each packer of its type. tests/kernels/test_products.c reaches each
 * kernel.
 */
#ifndef TESTS_PATHS_H
#define TESTS_PATHS_H

#include "estimate.h"
#include "variants.h"

enum {
    PANEL_ROWS = 64,
    STRIP_ROWS = 16, /* these are packed straight from the caller's rows, and fewer from a copy */
    PATH_ROWS = PANEL_ROWS + STRIP_ROWS + 3,
    PATH_TOKENS = 17 /* the most of any path */
};

typedef struct path {
    layer_mode mode;
    size_t tokens;
} path;

size_t paths_for(swiglu_type type);
path path_number(size_t i);

/* The output of a linear layer on that path, for the first tokens of a dense x. */
float *run_on_path(path p, const swiglu_matrix *weight, size_t rows, size_t columns,
                   const float *x);

/* Compares every path with the reference, for PATH_TOKENS tokens. If x is `exact` in the narrow
 * arithmetic, that gets the tolerance of f32 too. */
void check_every_path(const swiglu_matrix *weight, size_t rows, size_t columns, const float *x,
                      bool exact);

#endif
