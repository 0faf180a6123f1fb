#include "program.h"

#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

enum { COMMAND_BYTES = 4 * PATH_MAX };

static char scratch[PATH_MAX];

static int shell(char *command) {
    pid_t child = 0;
    int status = 0;
    if (posix_spawn(&child, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", command, NULL},
                    environ) ||
        waitpid(child, &status, 0) != child)
        return -1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void remove_scratch_folder(void) {
    char command[COMMAND_BYTES];
    snprintf(command, sizeof command, "rm -r '%s'", scratch);
    shell(command);
}

void enter_scratch_folder(void) {
    char name[] = "scratch-XXXXXX";
    if (!mkdtemp(name) || !realpath(name, scratch) || chdir(scratch) != 0) abort();
    atexit(remove_scratch_folder);
}

void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_that(file, "cannot write %s", path);
    const size_t written = fwrite(data, 1, size, file);
    assert_that(fclose(file) == 0 && written == size, "cannot write %s", path);
}

void write_text(const char *path, const char *text) { write_file(path, text, strlen(text)); }

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    assert_that(file, "cannot read %s", path);
    fseek(file, 0, SEEK_END);
    const size_t length = (size_t)ftell(file);
    char *data = (char *)guarded_floats(length / sizeof(float) + 1);
    rewind(file);
    const size_t got = fread(data, 1, length, file);
    fclose(file);
    assert_int_equal(got, length);
    data[length] = 0;
    if (size) *size = length;
    return data;
}

float *read_floats(const char *path, size_t expected_count) {
    size_t size = 0;
    void *data = read_file(path, &size);
    assert_int_equal(size, expected_count * sizeof(float));
    return data;
}

static outcome capture(const char *command) {
    char redirected[COMMAND_BYTES + 32];
    snprintf(redirected, sizeof redirected, "{ %s; } >.out 2>.err", command);
    const int status = shell(redirected);
    return (outcome){status, read_file(".out", NULL), read_file(".err", NULL)};
}

outcome run(const char *format, ...) {
    char command[COMMAND_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    const outcome result = capture(command);
    assert_that(result.status == 0, "%s gave status %d: %s", command, result.status, result.err);
    return result;
}

void assert_holds(const char *text, const char *phrases) {
    for (const char *at = phrases; *at; at += *at == '|') {
        char phrase[256];
        const int length = (int)strcspn(at, "|");
        snprintf(phrase, sizeof phrase, "%.*s", length, at);
        assert_that(strstr(text, phrase), "\"%s\" is not in: %s", phrase, text);
        at += length;
    }
}

void assert_fails(const char *phrases, const char *format, ...) {
    static const char census[] = "find . -type f ! -name .out ! -name .err -exec cksum {} + | sort";
    char command[COMMAND_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    const char *before = capture(census).out;
    const outcome result = capture(command);
    assert_that(result.status == 1 || result.status == 2, "%s gave status %d: %s", command,
                result.status, result.err);
    assert_holds(result.err, phrases);
    assert_string_equal(capture(census).out, before);
}
