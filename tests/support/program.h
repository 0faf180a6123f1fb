/* Running the programs as a user does, in a scratch folder. */
#ifndef TESTS_PROGRAM_H
#define TESTS_PROGRAM_H

#include "support.h"

/* Makes an empty folder the working directory, and removes it at exit. */
void enter_scratch_folder(void);

/* Contents are in a guarded buffer, with a zero byte after them. */
void write_file(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);
char *read_file(const char *path, size_t *size);
float *read_floats(const char *path, size_t expected_count);

typedef struct outcome {
    int status;
    const char *out, *err;
} outcome;

/* A shell command, which must succeed. */
__attribute__((format(printf, 1, 2))) outcome run(const char *format, ...);

/* The command exits with an error whose message holds each of the |-separated phrases, and leaves
 * the folder's files as they were. */
__attribute__((format(printf, 2, 3))) void assert_fails(const char *phrases, const char *format,
                                                        ...);

void assert_holds(const char *text, const char *phrases);

#endif
