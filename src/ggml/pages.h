/* Memory from the OS, for weights. */
#ifndef SWIGLU_GGML_PAGES_H
#define SWIGLU_GGML_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* In huge pages where the OS has them. Null if there is no memory. */
void *map_pages(size_t bytes);
void unmap_pages(void *start, size_t bytes);

/* Gives the whole pages within a range back. Those of a mapped file return when they are read. */
void drop_pages(void *start, size_t bytes);
bool is_mapped_file(const void *start, size_t bytes);

/* Packed matrices are cut from shared slabs, as most are too small to fill huge pages alone. */
typedef struct slab slab;
void *take_from_slab(size_t bytes, slab **source);
/* Gives back the end of what was taken, unless more has been taken since. */
void return_to_slab(slab *source, const char *start, const char *end);
void leave_slab(slab *source); /* null is fine */

#endif
