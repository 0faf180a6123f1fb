/* Ends a test as skipped, before main, if it would not run on the instruction set in its name.
 * test_isa.c checks that the library passes over none that the CPU has. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "swiglu.h"

enum { SKIP_RETURN_CODE = 77 };

/* Ahead of any constructor that adds to the instruction set. */
__attribute__((constructor(101))) static void skip_missing_isa(void) {
    const char *wanted = getenv("SWIGLU_ISA");
    if (!wanted || strcmp(wanted, swiglu_isa()) == 0) return;
    printf("Skipped: this CPU lacks %s\n", wanted);
    exit(SKIP_RETURN_CODE);
}
