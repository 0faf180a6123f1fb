/* An entry holds a level for each of its weights, counted from the type's lowest: the first four
 * weights in the low nibbles of its bytes, and any other four in the high nibbles.
 *
 * The books of IQ2_S and IQ3_S are looked up by an index's low byte alone. Its ninth bit chooses
 * the entry that lies in a word's spare bits, 2 and 4 further up. IQ2_S's tenth chooses the next
 * word. */
#ifndef SWIGLU_FORMATS_CODEBOOKS_H
#define SWIGLU_FORMATS_CODEBOOKS_H

#include <stdint.h>

/* In one file they are private, so that the compiler drops those of types that are not kept. */
#ifdef SWIGLU_ONE_FILE
#define CODEBOOK static
#define CODEBOOK_DECLARATION static
#else
#define CODEBOOK
#define CODEBOOK_DECLARATION extern
#endif

#ifdef __ELF__
#pragma GCC visibility push(hidden) /* so that the kernels address them directly */
#endif
CODEBOOK_DECLARATION const uint32_t swiglu_iq1_s_book[2048]; /* IQ1_M's too */
CODEBOOK_DECLARATION const uint32_t swiglu_iq2_xxs_book[256], swiglu_iq2_xs_book[512],
    swiglu_iq2_s_book[512];
CODEBOOK_DECLARATION const uint32_t swiglu_iq3_xxs_book[256], swiglu_iq3_s_book[256];
/* The smaller books again, in two planes of a byte for each entry. They share out its levels in
 * order, with two bits each for IQ2 and in four for IQ3. */
CODEBOOK_DECLARATION const uint8_t swiglu_iq2_xxs_planes[512], swiglu_iq2_xs_planes[1024],
    swiglu_iq2_s_planes[2048];
CODEBOOK_DECLARATION const uint8_t swiglu_iq3_xxs_planes[512], swiglu_iq3_s_planes[1024];
#ifdef __ELF__
#pragma GCC visibility pop
#endif

#endif
