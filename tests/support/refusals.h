/* For tests that spoil a valid call in one way at a time. The file defines `problem`, a struct of
 * all the arguments; the test defines `valid`, one of those, and `call`, which takes one. */
#ifndef TESTS_REFUSALS_H
#define TESTS_REFUSALS_H

#include "cases.h"

/* `change` is an expression that alters `p`, a copy of the valid problem. */
#define REFUSED(change, status, words)                                                             \
    do {                                                                                           \
        problem p = valid;                                                                         \
        (void)(change);                                                                            \
        assert_refused(call(&p), SWIGLU_ERROR_##status, words);                                    \
    } while (0)

#define BAD_THREADS(fields)                                                                        \
    do {                                                                                           \
        REFUSED((fields).threads = -1, ARGUMENT, "threads -1");                                    \
        REFUSED((fields).threads = SWIGLU_MAX_THREADS + 1, TOO_LARGE, "threads 1025 1024");        \
        REFUSED(((fields).threads = 0, (fields).parallel_for = backwards_for), ARGUMENT,           \
                "parallel_for threads");                                                           \
        REFUSED((fields).pool = &p, ARGUMENT, "pool");                                             \
    } while (0)

/* For a batch of several rows of 64 floats. */
#define BAD_INPUT_ROWS(batch)                                                                      \
    do {                                                                                           \
        REFUSED((batch).x = NULL, ARGUMENT, "x null");                                             \
        REFUSED((batch).x_stride = 63, ARGUMENT, "x stride 63 64");                                \
        REFUSED((batch).y_stride = 63, ARGUMENT, "y stride 63 64");                                \
        REFUSED((batch).x_stride = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);                               \
        REFUSED((batch).tokens = HUGE_SIZE, TOO_LARGE, HUGE_TEXT);                                 \
        BAD_THREADS(batch);                                                                        \
    } while (0)

#define assert_null_refused(call, name) assert_refused(call, SWIGLU_ERROR_ARGUMENT, name " null")

#define HUGE_SIZE ((size_t)1 << 62)
#define HUGE_TEXT "4611686018427387904"

#define WRITABLE(input) ((float *)(input))

#endif
