add_library(adapter_case STATIC adapter_case.c)
target_link_libraries(adapter_case PUBLIC test_support)

foreach(name adapters adapter_bits)
  swiglu_add_test(${name} PER_ISA NO_BLAS LIBRARIES adapter_case)
endforeach()
swiglu_add_test(adapter_refusals LIBRARIES adapter_case)
swiglu_add_test(adapter_gradients NO_BLAS LIBRARIES adapter_case)
target_compile_definitions(test_adapter_gradients PRIVATE
  PEFT_FIXTURE="${CMAKE_CURRENT_SOURCE_DIR}/peft.bin")
