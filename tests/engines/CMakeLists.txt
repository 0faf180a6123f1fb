swiglu_add_test(experts PER_ISA NO_BLAS)
