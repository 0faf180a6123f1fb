/* The little of cmocka that the tests use, for platforms that Debian does not build it for.
 *
 * WASI has no longjmp, so a failure ends the program. So does a skip, with the status
 * RESUME_STATUS + n, which asks to be run again with FIRST_CASE=n. */
#ifndef TESTS_PLATFORMS_CMOCKA_H
#define TESTS_PLATFORMS_CMOCKA_H

#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct CMUnitTest {
    const char *name;
    void (*test)(void **state);
    int (*setup)(void **state), (*teardown)(void **state);
};

int run_cases(const struct CMUnitTest *cases, size_t count);
_Noreturn void skip(void);
_Noreturn void fail_because(const char *file, int line, const char *reason);

static inline int is_in_range(uintmax_t x, uintmax_t least, uintmax_t most) {
    return x >= least && x <= most;
}

#define cmocka_unit_test_setup_teardown(test, setup, teardown)                                     \
    { #test, test, setup, teardown }
#define cmocka_run_group_tests_name(name, cases, setup, teardown)                                  \
    run_cases(cases, sizeof(cases) / sizeof *(cases))

#define print_message(...) printf(__VA_ARGS__)
#define print_error(...) fprintf(stderr, __VA_ARGS__)
/* NOLINTNEXTLINE(bugprone-reserved-identifier): it is cmocka's name */
#define _fail(file, line) fail_because(file, line, "see above")

#define assert_true(x) ((x) ? (void)0 : fail_because(__FILE__, __LINE__, #x))
#define assert_false(x) assert_true(!(x))
#define assert_null(x) assert_true((x) == NULL)
#define assert_non_null(x) assert_true((x) != NULL)
#define assert_int_equal(a, b) assert_true((uintmax_t)(a) == (uintmax_t)(b))
#define assert_int_not_equal(a, b) assert_true((uintmax_t)(a) != (uintmax_t)(b))
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_in_range(x, least, most) assert_true(is_in_range(x, least, most))
#define assert_string_equal(a, b) assert_true(strcmp(a, b) == 0)
#define assert_memory_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) == 0)
#define assert_memory_not_equal(a, b, bytes) assert_true(memcmp(a, b, bytes) != 0)

#endif
