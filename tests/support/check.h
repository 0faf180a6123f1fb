/* cmocka, and assertions about statuses and floats. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "estimate.h"
#include "swiglu.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test_setup_teardown(name, start_test, finish_test)
#define RUN_TESTS(...)                                                                             \
    cmocka_run_group_tests_name(__FILE__, ((const struct CMUnitTest[]){__VA_ARGS__}), NULL, NULL)
int start_test(void **state);
int finish_test(void **state);

/* Names the case that a loop has reached, for the message of a later failure. */
__attribute__((format(printf, 1, 2))) void describe_case(const char *format, ...);

/* Runs a check of one random case for that many seeds, with buffers against either guard page.
 * PROPERTY_SEED and PROPERTY_CASES in the environment try others, or more. A failure or a crash
 * names its seed and its case. */
void for_each_seed(size_t cases, void (*check)(void));

typedef struct place {
    const char *file;
    int line;
} place;
#define HERE ((place){__FILE__, __LINE__})

__attribute__((format(printf, 2, 3), noreturn)) void fail_at(place at, const char *format, ...);
#define assert_that(condition, ...) ((condition) ? (void)0 : fail_at(HERE, __VA_ARGS__))

#define assert_ok(call) assert_that((call) == SWIGLU_OK, "refused: %s", swiglu_last_error())

/* The call gives that status, a new message that holds each of the space-separated words, and
 * changes no guarded buffer. */
#define assert_refused(call, status, words)                                                        \
    (expect_refusal(), check_refusal(HERE, call, status, words))
void expect_refusal(void);
void check_refusal(place at, swiglu_status actual, swiglu_status expected, const char *words);

#define assert_near(actual, expected, tolerance) check_near(HERE, actual, expected, tolerance)
void check_near(place at, double actual, double expected, double tolerance);

/* Any NaN equals any other. */
#define assert_same_bits(actual, expected, n) check_same_bits(HERE, actual, expected, n)
void check_same_bits(place at, const float *actual, const float *expected, size_t n);

/* The floats are within tolerance, and whatever lies between their rows is as guarded() left it. */
#define assert_matches(actual, stride, expected)                                                   \
    check_matches(HERE, #actual, actual, stride, expected)
void check_matches(place at, const char *name, const float *actual, size_t stride, table expected);

uint32_t bits_of(float value);
float float_of(uint32_t bits);

#endif
