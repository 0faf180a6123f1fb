/* Building the weights that every contender starts from. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "contenders/contender.h"
#include "options.h"

/* Copies desc's matrices, in which each expert's rows follow the last's. Biases stay borrowed.
 * With `active` 0 it is a dense layer. */
struct workload new_workload(const struct options *options, const swiglu_config *config,
                             const swiglu_layer_desc *desc, size_t experts, size_t active);
struct workload synthetic_workload(const struct options *options, const swiglu_config *config,
                                   swiglu_type type, size_t experts, size_t active);
void free_workload(const struct workload *workload);

/* Whether both widths are whole blocks of the type. It warns if not. */
bool type_fits(const swiglu_config *config, swiglu_type type);

/* The matrices of one layer, counting through the experts and then the copies. */
swiglu_layer_desc workload_layer(const struct workload *workload, size_t index);

/* Of one layer or expert, with any separate scales. */
size_t workload_layer_bytes(const struct workload *workload);

/* "Q4_K", or gate's, up's and down's where they differ. It lasts until the next call. */
const char *workload_type_name(const struct workload *workload);

#endif
