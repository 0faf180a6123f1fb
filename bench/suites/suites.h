/* A suite prints its tables for one shape. It returns false if a result of the library was wrong.
 */
#ifndef BENCH_SUITES_H
#define BENCH_SUITES_H

#include "options.h"

bool layer_suite(const struct options *options, const swiglu_config *config);
bool gating_suite(const struct options *options, const swiglu_config *config);
bool inference_suite(const struct options *options, const swiglu_config *config);
bool experts_suite(const struct options *options, const swiglu_config *config);
bool training_suite(const struct options *options, const swiglu_config *config);
bool monitor_suite(const struct options *options, const swiglu_config *config);
bool memory_suite(const struct options *options, const swiglu_config *config);
bool adapters_suite(const struct options *options, const swiglu_config *config);
bool backward_suite(const struct options *options, const swiglu_config *config);
bool expert_backward_suite(const struct options *options, const swiglu_config *config);
bool threads_suite(const struct options *options, const swiglu_config *config);

/* These have no layer's shape. */
bool attention_suite(const struct options *options);
bool kernels_suite(const struct options *options);

/* One table of the inference suite, for any gated or plain layer: borrowed and packed, in each
 * arithmetic that applies, and the peers that can run it. Of `desc` it reads only the three
 * matrices, which it copies. */
bool time_inference(const struct options *options, const swiglu_config *config,
                    const swiglu_layer_desc *desc);

static inline struct number_list tokens_or_default(const struct options *options) {
    return list_or(options->tokens, (struct number_list){5, {1, 4, 16, 64, 512}});
}

#endif
