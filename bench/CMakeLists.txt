# What the program shares with its loadable modules. It needs neither BLAS nor json-c.
add_library(bench_core STATIC
  ceilings.c race.c reference.c support.c synthetic.c contenders/sgemm_layer.c)
set_target_properties(bench_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(bench_core PUBLIC .)
target_compile_definitions(bench_core PUBLIC _GNU_SOURCE BENCH_HAS_BLAS=$<BOOL:${SWIGLU_BLAS}>)
target_link_libraries(bench_core PUBLIC test_basics)
if(SWIGLU_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS C)
  target_link_libraries(bench_core PUBLIC OpenMP::OpenMP_C)
endif()

# A probe measures the machine, so no build type or sanitizer may slow it.
function(add_probes isa)
  string(REPLACE - _ name probes_${isa})
  add_library(bench_${name} OBJECT probes.c)
  set_target_properties(bench_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(bench_${name} PRIVATE PROBES=${name} PROBES_ISA="${isa}")
  target_compile_options(bench_${name} PRIVATE -O2 -ffp-contract=fast -fno-sanitize=all ${ARGN})
  target_sources(bench_core PRIVATE $<TARGET_OBJECTS:bench_${name}>)
endfunction()
add_probes(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_probes(avx2 -mavx2 -mfma)
  add_probes(avx2-vnni -mavx2 -mfma -mavxvnni)
  add_probes(avx512 -mavx512f -mavx512bw -mfma)
  add_probes(avx512-vnni -mavx512f -mavx512bw -mfma -mavx512vnni)
  add_probes(avx512-bf16 -mavx512f -mavx512bw -mfma -mavx512vnni -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_probes(neon)
  add_probes(neon-dot -march=armv8.2-a+dotprod)
  add_probes(neon-i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

add_library(bench_steps STATIC blas.c report.c values.c training/check.c training/step.c)
set_target_properties(bench_steps PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(bench_steps PUBLIC bench_core swiglu::swiglu PkgConfig::JSON_C ${CMAKE_DL_LIBS})

# For scripts/versus_pytorch.py, which loads it.
add_library(bench_pytorch MODULE training/pytorch.c)
set_target_properties(bench_pytorch PROPERTIES
  PREFIX "" OUTPUT_NAME swiglu-steps LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_link_libraries(bench_pytorch PRIVATE bench_steps)
target_link_options(bench_pytorch PRIVATE
  LINKER:-u,sample_f32_peak,-u,swiglu_silu)

file(GLOB suites CONFIGURE_DEPENDS suites/*.c)
add_executable(swiglu-bench
  answers.c machine.c main.c names.c options.c rows.c
  contenders/contenders.c contenders/library.c contenders/openblas.c contenders/trial.c
  contenders/workload.c ${suites} training/adapted.c training/heat.c)
target_link_libraries(swiglu-bench PRIVATE bench_steps)
set_source_files_properties(machine.c PROPERTIES COMPILE_DEFINITIONS
  "BENCH_COMPILER=\"${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}\"")

include(contenders/earlier.cmake)
include(contenders/peers.cmake)
add_subdirectory(model)

if(SWIGLU_TESTS)
  add_subdirectory(tests)
endif()
