/* The OpenBLAS that this process loaded. Without one, it cannot multiply. */
#ifndef BENCH_BLAS_H
#define BENCH_BLAS_H

#include "report.h"

#include <stddef.h>

enum { HAS_BLAS = BENCH_HAS_BLAS };

void blas_use_threads(int threads);

/* Whether it is the pthread build, whose workers are not OpenMP's. */
bool blas_has_own_pool(void);

/* Describes it, and warns if it is slower than it could be. */
void report_blas(json_object *machine);

/* c[m, n] = a[m, k] b[k, n] + beta c. `forms` is as in BLAS: "NT" says that b is stored
 * transposed, and so on. All are dense. */
void blas_multiply(const char *forms, size_t m, size_t n, size_t k, const float *a, const float *b,
                   float beta, float *c);

#endif
