/* Zeroed memory that is released all at once. It is unguarded, which is much quicker. */
#ifndef TESTS_TEMPORARY_H
#define TESTS_TEMPORARY_H

#include <stddef.h>

void *temporary(size_t bytes);
void release_temporaries(void);

#endif
