/* The library's rows of tuning, for tests that must not keep a list of their own. */
#ifndef TESTS_THRESHOLDS_H
#define TESTS_THRESHOLDS_H

#include <stddef.h>

/* Makes later calls use the row that a random number picks, and gives its name. */
const char *use_tuning_row(size_t random);

/* One of the limits of the row in use, or of the tiles: the longest batch on its near side. */
size_t threshold_in_use(size_t random);

#endif
