/* Seeded truncated-normal values: Box-Muller on a hash of the index. Maths libraries differ in
 * their last bits, so this uses only operations that IEEE 754 rounds exactly. */
#include <math.h>

#include "base/check.h"
#include "base/fp_mode.h"

#define DEFAULT_STDDEV 0.02f
#define CUT_OFF 3.0
/* Within these limits, no value overflows or is subnormal. */
#define LEAST_STDDEV 1e-20f
#define MOST_STDDEV 1e20f

/* Number `index` of the SplitMix64 sequence that starts from `state`. */
static uint64_t split_mix(uint64_t state, uint64_t index) {
    uint64_t bits = state + (index + 1) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

/* For a normal x, from log m = 2 atanh((m - 1) / (m + 1)). The relative error is under 2e-7. */
static double logarithm(float x) {
    const uint32_t root_half = 0x3F3504F3, one = 0x3F800000;
    const int exponent = (int)((bits_of(x) + (one - root_half)) >> 23) - 127;
    const double m = float_of(bits_of(x) - ((uint32_t)exponent << 23)); /* near 1 */
    const double t = (m - 1) / (m + 1), t2 = t * t;
    return exponent * 0.6931471805599453 +
           t * (2 + t2 * (2 / 3.0 + t2 * (2 / 5.0 + t2 * (2 / 7.0))));
}

/* Taylor's series, within 6e-8 for |x| <= pi / 2. */
static double sine(double x) {
    const double x2 = x * x;
    const double tail = -1 / 5040.0 + x2 * (1 / 362880.0 + x2 * (-1 / 39916800.0));
    return x * (1 + x2 * (-1 / 6.0 + x2 * (1 / 120.0 + x2 * tail)));
}

static double standard_normal(uint64_t bits) {
    const float uniform = (float)(((uint32_t)bits + 0.5) * 0x1p-32);
    const double half_turns = ((uint32_t)(bits >> 32) + 0.5) * 0x1p-32 - 0.5;
    return sqrt(-2 * logarithm(uniform)) * sine(half_turns * 3.141592653589793);
}

/* Not inlined, so that no arithmetic can move to before the floating-point mode is set. */
__attribute__((noinline)) static void fill(size_t n, float *values, uint64_t seed, float stddev) {
    const uint64_t stream = split_mix(seed, 0);
    for (size_t i = 0; i < n; i++) {
        uint64_t bits = split_mix(stream, i);
        double z = standard_normal(bits);
        while (fabs(z) > CUT_OFF) {
            bits = split_mix(bits, 0);
            z = standard_normal(bits);
        }
        values[i] = (float)(z * stddev);
    }
}

swiglu_status swiglu_init_normal(size_t n, float *values, uint64_t seed, float stddev) {
    if (bits_of(fabsf(stddev)) == 0) stddev = DEFAULT_STDDEV; /* == 0 would depend on the mode */
    if (!isgreaterequal(stddev, LEAST_STDDEV) || stddev > MOST_STDDEV)
        return BAD_ARGUMENT("stddev is %g, but must be 0, or from %g to %g", stddev, LEAST_STDDEV,
                            MOST_STDDEV);
    array_list arrays = {0};
    TRY(swiglu_check_array(&arrays, floats("values", values, 1, n, 0, WRITTEN)));

    const fp_mode mode = fp_enter(FP_IEEE);
    fill(n, values, seed, stddev);
    fp_restore(mode);
    return SWIGLU_OK;
}
