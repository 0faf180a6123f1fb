#include <fenv.h>

#include "support/support.h"

enum { SAMPLES = 1 << 19 };

static float *draw(size_t n, uint64_t seed, float stddev) {
    float *values = guarded_floats(n);
    assert_ok(swiglu_init_normal(n, values, seed, stddev));
    return values;
}

static double truncated_cdf(double z) { return 0.5 + 0.5 * erf(z / sqrt(2)) / erf(3 / sqrt(2)); }

TEST(follows_the_truncated_normal_distribution) {
    enum { BINS = 96 };
    const float *values = draw(SAMPLES, 1, 1);
    double counts[BINS] = {0};
    for (size_t i = 0; i < SAMPLES; i++) {
        assert_that(fabsf(values[i]) <= 3, "values[%zu] is %g", i, values[i]);
        counts[(size_t)fmin((values[i] + 3.0) / 6 * BINS, BINS - 1)]++;
    }
    double chi_squared = 0;
    for (int bin = 0; bin < BINS; bin++) {
        const double from = 6.0 * bin / BINS - 3;
        const double expected = SAMPLES * (truncated_cdf(from + 6.0 / BINS) - truncated_cdf(from));
        chi_squared += pow(counts[bin] - expected, 2) / expected;
    }
    assert_near(chi_squared, BINS - 1, 4 * sqrt(2 * (BINS - 1)));
}

TEST(neighbouring_values_and_seeds_are_uncorrelated) {
    const float *values = draw(SAMPLES + 2, 0, 1), *next_seed = draw(SAMPLES + 2, 1, 1);
    const float *pairs[][2] = {{values, values + 1},
                               {values, values + 2},
                               {values, next_seed},
                               {values, next_seed + 1},
                               {values + 1, next_seed}};
    for (size_t p = 0; p < COUNT(pairs); p++) {
        double sum = 0;
        for (size_t i = 0; i < SAMPLES; i++) sum += (double)pairs[p][0][i] * pairs[p][1][i];
        assert_near(sum, 0, 4 * sqrt(SAMPLES));
    }
}

TEST(a_value_depends_on_its_index_and_not_on_the_count) {
    const float *all = draw(130, 7, 0);
    for (size_t n = 0; n < 130; n++) assert_same_bits(draw(n, 7, 0), all, n);
    assert_ok(swiglu_init_normal(0, NULL, 7, 0));
}

TEST(stddev_scales_the_values_and_defaults_to_two_hundredths) {
    assert_same_bits(draw(100, 3, 0), draw(100, 3, 0.02f), 100);
    const float *unit = draw(100, 3, 1), *quarter = draw(100, 3, 0.25f);
    for (size_t i = 0; i < 100; i++) assert_near(quarter[i], unit[i] / 4, 0);
}

/* The values are part of the API: a seed must give the same model on every platform. */
TEST(gives_the_same_bits_everywhere_and_in_every_rounding_mode) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    for (size_t m = 0; m < COUNT(modes); m++) {
        fesetround(modes[m]);
        const float *values = draw(10000, 42, 0);
        const int mode_after = fegetround();
        fesetround(FE_TONEAREST);
        assert_int_equal(mode_after, modes[m]);
        uint64_t hash = 0;
        for (size_t i = 0; i < 10000; i++) hash = hash * 1000003 + bits_of(values[i]);
        assert_int_equal(hash, 0x821C1E15E64BB0D8);
    }
}

TEST(refuses_bad_arguments) {
    float *values = guarded_floats(4);
    const float bad[] = {-0.02f, NAN, INFINITY, 1e-40f, 1e38f};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_refused(swiglu_init_normal(4, values, 1, bad[i]), SWIGLU_ERROR_ARGUMENT, "stddev");
    assert_refused(swiglu_init_normal(4, NULL, 1, 0), SWIGLU_ERROR_ARGUMENT, "values null");
    assert_refused(swiglu_init_normal(SIZE_MAX / 2, values, 1, 0), SWIGLU_ERROR_TOO_LARGE,
                   "values");
}

int main(void) {
    return RUN_TESTS(CASE(follows_the_truncated_normal_distribution),
                     CASE(neighbouring_values_and_seeds_are_uncorrelated),
                     CASE(a_value_depends_on_its_index_and_not_on_the_count),
                     CASE(stddev_scales_the_values_and_defaults_to_two_hundredths),
                     CASE(gives_the_same_bits_everywhere_and_in_every_rounding_mode),
                     CASE(refuses_bad_arguments));
}
