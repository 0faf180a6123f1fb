#ifndef FUZZ_EXPLORE_H
#define FUZZ_EXPLORE_H

#include "checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Does what --model does with a file that parsed: finds its layers, loads them and reads them. */
void explore(checkpoint *model);

#endif
