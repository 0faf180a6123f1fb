/* Random blocks of every weight type. */
#ifndef TESTS_BLOCKS_H
#define TESTS_BLOCKS_H

#include <swiglu.h>

enum { KNOWN_TYPES = 30 };

/* Every type, whether or not this build supports it: floats first, and grouped int8 last. */
swiglu_type known_type(size_t index);

bool is_quantised(swiglu_type type);

/* One block of a supported type, whose weights have about that root mean square. Its scales are
 * finite, and all else is random bits. Grouped int8 has no scale in its blocks, so it ignores rms.
 */
void make_block(swiglu_type type, uint8_t *block, float rms, uint64_t *random);

/* The same, but the block keeps all else. */
void put_scale(swiglu_type type, uint8_t *block, float rms, uint64_t *random);

/* One weight of a float type. bf16 is truncated, and the others are rounded. */
void put_float(swiglu_type type, uint8_t *at, float value);

#endif
