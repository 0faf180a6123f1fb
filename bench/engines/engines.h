/* The engines of this build. */
#ifndef BENCH_ENGINES_H
#define BENCH_ENGINES_H

#include "engines/engine.h"

extern const struct engine_family library_family, earlier_family, openblas_family;

/* Each engine of the earlier build has this before the name of its twin in today's. */
#define EARLIER_PREFIX "earlier-"

/* The library's, any earlier build's, the peers', then null. The first call loads their modules. */
const struct engine_family *const *engine_families(void);

#endif
