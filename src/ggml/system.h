/* What the module needs of Linux or Windows. */
#ifndef SWIGLU_GGML_SYSTEM_H
#define SWIGLU_GGML_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* One of the program's functions, as the code at `caller` sees it, or null. */
void *find_symbol(void *caller, const char *name);
void yield_cpu(void);

/* Huge pages, where there are any. Null if there is no memory. */
void *map_pages(size_t bytes);
void unmap_pages(void *start, size_t bytes);

/* Whether the range is a read-only view of a file, whose pages can always be read again. */
bool is_mapped_file(const void *start, size_t bytes);

/* Gives back the whole pages in a part of such a view, unless they are locked. */
void drop_pages(const void *start, size_t bytes);

/* What this process could still take, if files' pages made way. */
size_t available_memory(void);

#endif
