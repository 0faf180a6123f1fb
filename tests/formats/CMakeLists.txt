swiglu_add_test(decode PER_ISA NO_BLAS)
