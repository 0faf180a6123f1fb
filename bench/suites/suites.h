/* Each suite prints its tables, and returns false if one of the library's results was wrong. */
#ifndef BENCH_SUITES_H
#define BENCH_SUITES_H

#include "options.h"

bool layer_suite(const options *options);
bool kernels_suite(const options *options);
bool inference_suite(const options *options);
bool experts_suite(const options *options);
bool training_suite(const options *options);
bool memory_suite(const options *options);
bool threads_suite(const options *options);

/* One table of the inference suite, for any gated or plain layer: borrowed and packed, in each
 * arithmetic that applies, and the peers that can run it. Of `desc` it reads only the three
 * matrices, which it copies. */
bool time_inference(const options *options, const swiglu_config *config,
                    const swiglu_layer_desc *desc);

#endif
