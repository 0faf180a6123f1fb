foreach(name elementwise conversions)
  swiglu_add_test(${name} PER_ISA F32_ONLY NO_BLAS)
endforeach()

add_test_tool(sweep)
set(full_sweeps "")
foreach(isa IN LISTS f32_isas)
  add_test(NAME sweep_sample.${isa} COMMAND sweep 4099)
  run_test_on(sweep_sample.${isa} ${isa})
  list(APPEND full_sweeps COMMAND SWIGLU_ISA=${isa} ${CMAKE_CROSSCOMPILING_EMULATOR}
       $<TARGET_FILE:sweep> || test $$? = 77)
endforeach()
add_custom_target(full-sweep ${full_sweeps} USES_TERMINAL)
