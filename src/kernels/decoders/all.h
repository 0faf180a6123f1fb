/* Every type's packer and decoder. */
#ifndef SWIGLU_KERNELS_DECODERS_ALL_H
#define SWIGLU_KERNELS_DECODERS_ALL_H

#include "kernels/decoders/bytes.h"
#include "kernels/decoders/codebooks.h"
#include "kernels/decoders/floats.h"
#include "kernels/decoders/k_quants.h"
#include "kernels/decoders/nibbles.h"
#include "kernels/decoders/ternary.h"

#endif
