/* Reading tests/support/fixtures/NAME.bin, piece by piece, into guarded buffers. */
#ifndef TESTS_FIXTURE_H
#define TESTS_FIXTURE_H

#include <stdio.h>

FILE *open_fixture(const char *name);
void *next_bytes(FILE *fixture, size_t bytes);
float *next_floats(FILE *fixture, size_t n);
void close_fixture(FILE *fixture); /* which must have been read to its end */

#endif
