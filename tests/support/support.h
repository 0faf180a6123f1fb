/* What every test needs.
 *
 *     TEST(adds_up) { ... }
 *     int main(void) { return RUN_TESTS(CASE(adds_up)); }
 *
 * Each test starts from the same seed, and its guarded buffers are released after it. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "check.h"
#include "estimate.h"
#include "guard.h"
#include "pool.h"
#include "random.h"
#include "reference.h"

#endif
