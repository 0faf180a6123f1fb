/* The contenders of this build. */
#ifndef BENCH_CONTENDERS_H
#define BENCH_CONTENDERS_H

#include "contenders/contender.h"

extern const struct contender_family library_family, earlier_family, openblas_family;

/* Each contender of the earlier build has this before the name of its twin in today's. */
#define EARLIER_PREFIX "earlier-"

/* The library's, any earlier build's, the peers', then null. The first call loads their modules. */
const struct contender_family *const *contender_families(void);

#endif
