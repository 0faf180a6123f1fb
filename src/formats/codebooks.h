/* An entry holds a level for each of its weights, counted from the type's lowest: the first four
 * weights in the low nibbles of its bytes, and any other four in the high nibbles. */
#ifndef SWIGLU_FORMATS_CODEBOOKS_H
#define SWIGLU_FORMATS_CODEBOOKS_H

#include <stdint.h>

#ifdef __ELF__
#pragma GCC visibility push(hidden) /* so that the kernels address them directly */
#endif
extern const uint32_t swiglu_iq1_s_book[2048]; /* IQ1_M's too */
extern const uint32_t swiglu_iq2_xxs_book[256], swiglu_iq2_xs_book[512], swiglu_iq2_s_book[1024];
extern const uint32_t swiglu_iq3_xxs_book[256], swiglu_iq3_s_book[512];
#ifdef __ELF__
#pragma GCC visibility pop
#endif

#endif
