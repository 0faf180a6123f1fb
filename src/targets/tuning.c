/* Choosing the row of tuning, once. */
#include "targets/cpu.h"
#include "targets/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>

static x86_report cpu_identity(void) {
    x86_report cpu = {0};
    unsigned unused;
    __get_cpuid(0, &unused, &cpu.leaf0_ebx, &unused, &unused);
    __get_cpuid(1, &cpu.leaf1_eax, &unused, &unused, &unused);
    return cpu;
}
#else
static x86_report cpu_identity(void) { return (x86_report){0}; }
#endif

bool swiglu_cpu_is_amd(void) { return cpu_identity().leaf0_ebx == X86_AMD; }

const tuning *_Atomic swiglu_chosen_tuning;

const tuning *swiglu_choose_tuning(void) {
    const tuning *row = &tunings[swiglu_active_isa()->tuning_row];
    if (row->on_zen_4 && is_zen_4(cpu_identity())) row = row->on_zen_4;
    atomic_store_explicit(&swiglu_chosen_tuning, row, memory_order_relaxed);
    return row;
}
