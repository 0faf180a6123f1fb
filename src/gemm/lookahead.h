/* Choosing what to prefetch. Arithmetic between the loads leaves too few of them in flight for the
 * hardware's prefetcher to keep memory busy, so every line is asked for explicitly. */
#ifndef SWIGLU_GEMM_LOOKAHEAD_H
#define SWIGLU_GEMM_LOOKAHEAD_H

#include "gemm/panel.h"

/* A panel is multiplied in windows of this many columns, each with one prefetcher. */
size_t swiglu_window_depth(const panel *p);

/* What to prefetch during the window that ends `end` columns into the panel. */
prefetcher swiglu_look_ahead(const panel_product *product, size_t end);

#endif
