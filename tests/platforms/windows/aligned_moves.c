/* Debian's MinGW is patched to avoid these moves, which other builds of it make. Only written out
 * do they show that simd/x86.h rewrites them. */
#include "simd/avx2.h"

void make_aligned_moves(void);

void make_aligned_moves(void) {
    __asm__("vmovaps %ymm0, 32(%rsp)\n"
            "vmovapd (%rsp,%rax,8), %zmm1{%k1}{z}\n"
            "vmovdqa %ymm0, (%rbp)\n"
            "vmovdqa32 %zmm0, (%rsp)\n"
            "vmovdqa64 (%rsp), %zmm0");
}
