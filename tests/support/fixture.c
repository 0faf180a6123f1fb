#include "fixture.h"

#include "check.h"
#include "guard.h"

FILE *open_fixture(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.bin", FIXTURE_DIRECTORY, name);
    FILE *fixture = fopen(path, "rb");
    assert_that(fixture, "cannot open %s", path);
    return fixture;
}

void *next_bytes(FILE *fixture, size_t bytes) {
    void *buffer = guarded(bytes);
    assert_int_equal(fread(buffer, 1, bytes, fixture), bytes);
    return buffer;
}

float *next_floats(FILE *fixture, size_t n) { return next_bytes(fixture, n * sizeof(float)); }

void close_fixture(FILE *fixture) {
    assert_int_equal(fgetc(fixture), EOF);
    fclose(fixture);
}
