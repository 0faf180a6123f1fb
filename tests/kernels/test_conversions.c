#include "support/support.h"

enum { PATTERNS = 65536 };

typedef struct format {
    const char *name;
    int fraction_bits, bias;
    uint16_t infinity;
    void (*narrow)(size_t, const float *, uint16_t *);
    void (*widen)(size_t, const uint16_t *, float *);
} format;

static const format f16 = {"f16", 10, 15, 0x7c00, swiglu_f32_to_f16, swiglu_f16_to_f32};
static const format bf16 = {"bf16", 7, 127, 0x7f80, swiglu_f32_to_bf16, swiglu_bf16_to_f32};
static const format *const formats[] = {&f16, &bf16};

/* Reads infinity's pattern as one more number, which is how rounding sees it. */
static double magnitude(const format *f, unsigned bits) {
    const unsigned one = 1u << f->fraction_bits, exponent = (bits & 0x7fff) / one;
    const unsigned significand = bits % one + (exponent ? one : 0);
    return ldexp(significand, (exponent ? (int)exponent : 1) - f->bias - f->fraction_bits);
}

static float meaning(const format *f, unsigned bits) {
    if ((bits & 0x7fff) > f->infinity) return NAN;
    const float size = (bits & 0x7fff) == f->infinity ? INFINITY : (float)magnitude(f, bits);
    return bits & 0x8000 ? -size : size;
}

static uint16_t narrowed(const format *f, float x) {
    uint16_t y = 0;
    f->narrow(1, &x, &y);
    return y;
}

TEST(every_pattern_widens_exactly_and_comes_back) {
    uint16_t *patterns = guarded(PATTERNS * 2), *back = guarded(PATTERNS * 2);
    float *wide = guarded_floats(PATTERNS), *expected = guarded_floats(PATTERNS);
    for (size_t f = 0; f < COUNT(formats); f++) {
        describe_case("%s", formats[f]->name);
        for (unsigned i = 0; i < PATTERNS; i++) {
            patterns[i] = (uint16_t)i;
            expected[i] = meaning(formats[f], i);
        }
        formats[f]->widen(PATTERNS, patterns, wide);
        assert_same_bits(wide, expected, PATTERNS);
        formats[f]->narrow(PATTERNS, wide, back);
        for (unsigned i = 0; i < PATTERNS; i++)
            if (!isnan(expected[i])) assert_int_equal(back[i], i);
    }
}

TEST(every_tie_goes_to_even_and_its_neighbours_to_nearest) {
    for (size_t f = 0; f < COUNT(formats); f++)
        for (unsigned below = 0; below < formats[f]->infinity; below++) {
            const float tie =
                (float)((magnitude(formats[f], below) + magnitude(formats[f], below + 1)) / 2);
            const float x[] = {nextafterf(tie, 0), tie, nextafterf(tie, INFINITY), -tie};
            const unsigned even = below + below % 2;
            const uint16_t expected[] = {below, even, below + 1, even | 0x8000};
            uint16_t y[4];
            formats[f]->narrow(4, x, y);
            assert_that(!memcmp(y, expected, sizeof y), "%s near %a", formats[f]->name, tie);
        }
}

TEST(nan_stays_nan_and_extremes_saturate) {
    const uint32_t nans[] = {0x7f800001, 0xff800001, 0x7fc00000, 0x7fffffff, 0xffffffff};
    for (size_t f = 0; f < COUNT(formats); f++) {
        for (size_t i = 0; i < COUNT(nans); i++)
            assert_true(isnan(meaning(formats[f], narrowed(formats[f], float_of(nans[i])))));
        assert_int_equal(narrowed(formats[f], FLT_MAX), formats[f]->infinity);
        assert_int_equal(narrowed(formats[f], -FLT_TRUE_MIN), 0x8000);
    }
}

TEST(every_tail_length_at_a_guard_page) {
    for (size_t f = 0; f < COUNT(formats); f++)
        for (size_t n = 0; n <= 130; n++) {
            const float *x = random_floats(n, 100);
            uint16_t *narrow = guarded(2 * n);
            float *wide = guarded_floats(n);
            formats[f]->narrow(n, x, narrow);
            formats[f]->widen(n, narrow, wide);
            for (size_t i = 0; i < n; i++)
                assert_near(wide[i], meaning(formats[f], narrowed(formats[f], x[i])), 0);
            release_guarded();
        }
}

int main(void) {
    return RUN_TESTS(CASE(every_pattern_widens_exactly_and_comes_back),
                     CASE(every_tie_goes_to_even_and_its_neighbours_to_nearest),
                     CASE(nan_stays_nan_and_extremes_saturate),
                     CASE(every_tail_length_at_a_guard_page));
}
