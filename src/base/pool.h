/* What the library may know of its own pool. */
#ifndef SWIGLU_BASE_POOL_H
#define SWIGLU_BASE_POOL_H

#include "swiglu.h"

/* With the caller. */
size_t swiglu_pool_threads(const swiglu_pool *pool);

#endif
