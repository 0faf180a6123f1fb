/* The engines of this build. */
#ifndef BENCH_ENGINES_H
#define BENCH_ENGINES_H

#include "engines/engine.h"

extern const struct engine_family library_family, openblas_family;

/* The library's first, then the peers', then null. The first call loads the peers' modules. */
const struct engine_family *const *engine_families(void);

#endif
