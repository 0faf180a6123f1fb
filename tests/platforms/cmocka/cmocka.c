#include "cmocka.h"

#include <stdlib.h>

enum { RESUME_STATUS = 40, MOST_CASES = 30 }; /* tests/platforms/run knows these */

static size_t case_number;
static const char *case_name = "";

int run_cases(const struct CMUnitTest *cases, size_t count) {
    assert_true(count <= MOST_CASES);
    const char *first = getenv("FIRST_CASE");
    for (case_number = first ? strtoul(first, NULL, 10) : 0; case_number < count; case_number++) {
        void *state = NULL;
        case_name = cases[case_number].name;
        assert_int_equal(cases[case_number].setup(&state), 0);
        cases[case_number].test(&state);
        assert_int_equal(cases[case_number].teardown(&state), 0);
        printf("passed %s\n", case_name);
    }
    return 0;
}

void skip(void) {
    printf("skipped %s\n", case_name);
    exit(RESUME_STATUS + (int)case_number + 1);
}

void fail_because(const char *file, int line, const char *reason) {
    fprintf(stderr, "%s:%d: %s failed: %s\n", file, line, case_name, reason);
    exit(1);
}
