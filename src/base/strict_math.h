/* Gives the one-file build the options that CMake gives each file, whatever the user's flags. It
 * comes before every other header, so that their inline functions have the same rules. */
#ifndef SWIGLU_BASE_STRICT_MATH_H
#define SWIGLU_BASE_STRICT_MATH_H

#define PRAGMA(...) _Pragma(#__VA_ARGS__)

#ifndef __clang__

#ifdef __OPTIMIZE__
#define OPTIMISE(...)                                                                              \
    PRAGMA(GCC optimize(__VA_ARGS__, "no-fast-math", "no-associative-math", "no-reciprocal-math",  \
                        "no-finite-math-only", "signed-zeros", "no-allow-store-data-races",        \
                        "fp-contract=off", "no-math-errno"))
#else
#define OPTIMISE(...) PRAGMA(GCC optimize("no-fast-math", "fp-contract=off"))
#endif

/* GCC inlines late between functions whose options differ, and a tile's sizes are then no longer
 * literals. So all that follows the vectorised loops has the kernels' options. */
#define BEGIN_VECTORISED_LOOPS OPTIMISE("O3")
#ifdef __AVX2__
#define END_VECTORISED_LOOPS OPTIMISE("O2", "schedule-insns", "sched-pressure")
#else
#define END_VECTORISED_LOOPS OPTIMISE("O2")
#endif

#elif !defined(__FAST_MATH__) && !__FINITE_MATH_ONLY__

#pragma clang fp contract(off) reassociate(off)
#define BEGIN_VECTORISED_LOOPS
#define END_VECTORISED_LOOPS

#else

/* Where Clang would ignore these, the results would be wrong: add -fno-fast-math there. */
#pragma clang diagnostic error "-Wignored-pragmas"
#pragma float_control(precise, on) /* if this fails, add -fno-fast-math */
#pragma clang fp contract(off)

/* Under -ffast-math the back end fuses products with sums despite that pragma, unless they may
 * trap. Loops that may trap are not vectorised, so on x86 those go without the FMA unit instead. */
#ifdef __x86_64__
#define BEGIN_VECTORISED_LOOPS                                                                     \
    PRAGMA(clang attribute push(__attribute__((target("no-fma,no-fma4"))), apply_to = function))
#define END_VECTORISED_LOOPS PRAGMA(clang attribute pop) PRAGMA(clang fp exceptions(maytrap))
#else
#pragma clang fp exceptions(maytrap)
#define BEGIN_VECTORISED_LOOPS
#define END_VECTORISED_LOOPS
#endif

/* From version 17, it also assumes that no argument or result is infinite or NaN, which no pragma
 * undoes. So it must not see where one is made or looked for. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define OPAQUE_FLOAT(type, value)                                                                  \
    __extension__({                                                                                \
        volatile type opaque = (value);                                                            \
        opaque;                                                                                    \
    })
#undef INFINITY
#undef NAN
#undef isfinite
#undef isinf
#undef isnan
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
#define INFINITY OPAQUE_FLOAT(float, __builtin_inff())
#define NAN OPAQUE_FLOAT(float, __builtin_nanf(""))
#define isfinite(x) __builtin_isfinite(OPAQUE_FLOAT(double, x))
#define isinf(x) __builtin_isinf(OPAQUE_FLOAT(double, x))
#define isnan(x) __builtin_isnan(OPAQUE_FLOAT(double, x))

#endif

#endif
