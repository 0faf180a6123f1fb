#include <stdio.h>

#include "support/support.h"

/* The library's own header names two things as the tests' do. */
#define bits_of library_bits_of
#define float_of library_float_of
#include "base/check.h"

TEST(the_three_versions_agree) {
    char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", SWIGLU_VERSION_NUMBER / 1000000,
             SWIGLU_VERSION_NUMBER / 1000 % 1000, SWIGLU_VERSION_NUMBER % 1000);
    assert_string_equal(text, SWIGLU_VERSION);
    assert_string_equal(swiglu_version(), SWIGLU_VERSION);
}

#if SWIGLU_VERSION_NUMBER < 2000
#error "SWIGLU_VERSION_NUMBER must serve in #if"
#endif

TEST(a_full_list_of_arrays_refuses_one_more) {
    array_list *list = guarded(sizeof *list);
    list->count = 0;
    const array item = raw_bytes("spare", "", 1, READ);
    for (size_t i = 0; i < MAX_ARRAYS; i++) assert_ok(swiglu_check_array(list, item));
    assert_refused(swiglu_check_array(list, item), SWIGLU_ERROR_TOO_LARGE, "spare 48");
}

int main(void) {
    return RUN_TESTS(CASE(the_three_versions_agree), CASE(a_full_list_of_arrays_refuses_one_more));
}
