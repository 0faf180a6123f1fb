/* Everything that a test needs.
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
#include "fixture.h"
#include "guard.h"
#include "inference_case.h"
#include "matrices.h"
#include "pool.h"
#include "random.h"
#include "reference.h"
#include "training_case.h"
#include "variants.h"

#endif
