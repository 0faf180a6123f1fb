swiglu_add_test(attend PER_ISA F32_ONLY NO_BLAS SOURCES plain_attention.c)
swiglu_add_test(attend_refusals NO_BLAS)
