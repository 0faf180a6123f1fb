/* Choosing the row of tuning, once. */
#include "targets/cpu.h"
#include "targets/dispatch.h"

#ifdef __x86_64__
#include <cpuid.h>

bool swiglu_cpu_is_amd(void) {
    unsigned vendor = 0;
    unsigned unused;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    return vendor == X86_AMD;
}
#else
bool swiglu_cpu_is_amd(void) { return false; }
#endif

const tuning *_Atomic swiglu_chosen_tuning;

const tuning *swiglu_choose_tuning(void) {
    const tuning *row = &tunings[swiglu_active_isa()->tuning_row];
    if (row->on_amd && swiglu_cpu_is_amd()) row = row->on_amd;
    atomic_store_explicit(&swiglu_chosen_tuning, row, memory_order_relaxed);
    return row;
}
