/* The other devices. BLAS leaves our products alone, and a GPU does what it would do without us. */
#ifndef SWIGLU_GGML_NEIGHBOURS_H
#define SWIGLU_GGML_NEIGHBOURS_H

/* Wraps those that are new. For one thread at a time. */
void wrap_neighbours(void);

#endif
