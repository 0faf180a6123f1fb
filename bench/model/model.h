/* swiglu-bench --model: a real checkpoint's FFN, listed, applied to rows, or measured. */
#ifndef BENCH_MODEL_H
#define BENCH_MODEL_H

#include "options.h"

/* False if one of the library's results was wrong. Bad input ends the program. */
bool model_mode(const struct options *options);

#endif
