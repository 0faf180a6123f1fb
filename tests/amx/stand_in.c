/* With TESTS_EMULATE_AMX in the environment, the program that links this has AMX on top of its
 * SWIGLU_ISA, which is "avx2" or "avx512-bf16". swiglu_isa() then says "avx512-amx". */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "emulator.h"
#include "support/process.h"
#include "targets/dispatch.h"

extern const product_table avx2_bf16_strips;

static bool stands_in;

__attribute__((constructor)) static void stack_amx_on_the_active_isa(void) {
    enum { SKIP_RETURN_CODE = 77 };
    static table_stack strips, amx;
    static isa level;
    if (!getenv("TESTS_EMULATE_AMX")) return;
    if (cpu_has_amx() && !holds_in_a_child(swiglu_os_allow_amx)) {
        puts("Skipped: this CPU has AMX, so it cannot be emulated, but the OS refuses it");
        exit(SKIP_RETURN_CODE);
    }
    level = *swiglu_active_isa();
    strips =
        (table_stack){.top = level.kernels == &swiglu_avx2_kernels ? &avx2_bf16_strips
                                                                   : &swiglu_avx512_bf16_strips,
                      .below = level.tables};
    amx = (table_stack){.top = &swiglu_amx_products, .below = &strips};
    level.tables = &amx;
    level.name_without_amx = level.name;
    level.name = "avx512-amx";
    swiglu_chosen_isa = &level;
    stands_in = true;
}

/* The library asks this before each use of AMX, and the linker sends it here. */
bool real_amx_works(void) __asm__("__real_swiglu_amx_works");
bool amx_works_with_handler(void) __asm__("__wrap_swiglu_amx_works");
bool amx_works_with_handler(void) {
    if (stands_in) install_amx_handler();
    return real_amx_works();
}
