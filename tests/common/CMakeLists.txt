# What the benchmark and the tests share. It needs nothing but the public header.
add_library(common STATIC blocks.c formulas.c)
set_target_properties(common PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(common PUBLIC ..)
target_compile_definitions(common PRIVATE _DEFAULT_SOURCE)
target_compile_options(common PRIVATE -ffp-contract=off)
target_link_libraries(common PUBLIC swiglu::infer m)
