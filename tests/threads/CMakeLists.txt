swiglu_add_test(threads PER_ISA)
