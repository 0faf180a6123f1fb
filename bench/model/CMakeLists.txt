target_sources(swiglu-bench PRIVATE apply.c inputs.c list.c model.c quantisation.c quantised_time.c survey.c)
target_link_libraries(swiglu-bench PRIVATE swiglu_checkpoint)
