foreach(name experts routing matrices linears)
  swiglu_add_test(${name} PER_ISA NO_BLAS)
endforeach()
swiglu_add_test(engine_refusals NO_BLAS)

swiglu_add_test(many_cores NO_BLAS SOURCES counted_work.c)
target_include_directories(test_many_cores PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(test_many_cores PRIVATE LINKER:--wrap=swiglu_multiply_panel)

add_subdirectory(../adapters ../adapters)
