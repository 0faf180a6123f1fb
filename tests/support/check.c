#include "check.h"

#include <float.h>
#include <math.h>
#ifndef __wasm__
#include <signal.h>
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guard.h"
#include "random.h"

static char current_seed[64], current_case[1024];
static char earlier_message[512];
static uint64_t earlier_checksum;

int start_test(void **state) {
    (void)state;
    current_seed[0] = current_case[0] = '\0';
    seed_random(1);
    guard_side(GUARD_AFTER);
    return 0;
}

int finish_test(void **state) {
    (void)state;
    release_guarded();
    return 0;
}

void describe_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

/* A guard page or a sanitizer may stop any thread, so this keeps to what a signal allows. */
static void name_the_case(void) {
    const char *parts[] = {"stopped in ", current_seed, current_case, "\n"};
    for (size_t i = 0; current_seed[0] && i < COUNT(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0) return;
}

#ifndef __wasm__
static void stop_at_fault(int number) {
    name_the_case();
    _Exit(128 + number);
}
#endif

static size_t setting(const char *name, size_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoul(text, NULL, 10) : otherwise;
}

void for_each_seed(size_t cases, void (*check)(void)) {
#ifndef __wasm__
    signal(SIGSEGV, stop_at_fault); /* cmocka puts back the old handler after the test */
#endif
#ifdef TESTS_HAVE_ASAN
    __sanitizer_set_death_callback(name_the_case);
#endif
    const size_t first = setting("PROPERTY_SEED", 1),
                 end = first + setting("PROPERTY_CASES", cases);
    for (size_t seed = first; seed < end; seed++) {
        snprintf(current_seed, sizeof current_seed, "PROPERTY_SEED=%zu: ", seed);
        current_case[0] = '\0';
        seed_random(seed);
        guard_side(random_flag() ? GUARD_BEFORE : GUARD_AFTER);
        check();
    }
    current_seed[0] = '\0';
}

void fail_at(place at, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("%s%s%s%s\n", current_seed, current_case, current_case[0] ? ": " : "", message);
    _fail(at.file, at.line);
    abort();
}

void expect_refusal(void) {
    /* Replaces the last message, which could otherwise pass for the next one. */
    size_t bytes = 0;
    (void)swiglu_row_bytes((swiglu_type)424242, 1, &bytes);
    snprintf(earlier_message, sizeof earlier_message, "%s", swiglu_last_error());
    earlier_checksum = guarded_checksum();
}

void check_refusal(place at, swiglu_status actual, swiglu_status expected, const char *words) {
    const char *message = swiglu_last_error();
    if (actual == SWIGLU_OK) fail_at(at, "accepted, but should be refused for \"%s\"", words);
    if (actual != expected) fail_at(at, "status %d, not %d: %s", actual, expected, message);
    if (strcmp(message, earlier_message) == 0) fail_at(at, "refused without a message");
    char word[64];
    for (int used = 0; sscanf(words, "%63s%n", word, &used) == 1; words += used)
        if (!strstr(message, word)) fail_at(at, "\"%s\" is missing from \"%s\"", word, message);
    if (guarded_checksum() != earlier_checksum) fail_at(at, "wrote, then refused: %s", message);
}

void check_near(place at, double actual, double expected, double tolerance) {
    if (actual == expected || fabs(actual - expected) <= tolerance) return;
    fail_at(at, "%.9g is not within %.3g of %.9g", actual, tolerance, expected);
}

void check_same_bits(place at, const float *actual, const float *expected, size_t n) {
    for (size_t i = 0; i < n; i++) {
        if (bits_of(actual[i]) == bits_of(expected[i])) continue;
        if (isnan(actual[i]) && isnan(expected[i])) continue;
        fail_at(at, "value %zu of %zu is %a, not %a", i, n, actual[i], expected[i]);
    }
}

void check_matches(place at, const char *name, const float *actual, size_t stride, table expected) {
    stride = stride_or(stride, expected.columns);
    for (size_t i = 0; i < floats_in_rows(expected.rows, expected.columns, stride); i++) {
        const size_t r = i / stride, c = i % stride;
        if (c >= expected.columns) {
            if (bits_of(actual[i]) == UINT32_MAX) continue;
            fail_at(at, "%s[%zu][%zu] is padding, but was written", name, r, c);
        }
        const estimate e = expected.at[r * expected.columns + c];
        const double tolerance = SIGMAS * sqrt(e.variance) + FLT_MIN;
        if (fabs(actual[i] - e.value) <= tolerance) continue;
        fail_at(at, "%s[%zu][%zu] is %.9g, not within %.3g of %.9g", name, r, c, actual[i],
                tolerance, e.value);
    }
}

uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}
