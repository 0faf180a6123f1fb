/* The output. A row is one JSON object, and a table is a view of such rows, printed as they come.
 * With --json the document goes to stdout at the end, and the tables to stderr as progress. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "values.h"

typedef enum column_format {
    AS_TEXT,
    AS_COUNT,
    AS_NUMBER,  /* about three significant digits */
    AS_PERCENT, /* of a share, where 1 is all */
    AS_RATIO,
    AS_ERROR,    /* 1.2e-07 */
    AS_MEGABYTES /* of bytes */
} column_format;

/* An array of columns ends with a zeroed one. A key that a row lacks prints as "-". */
struct column {
    const char *key, *heading;
    column_format format;
    int width; /* at least; the heading widens it */
};

void report_begin(bool json);
void report_end(void);

/* Puts an object at the document's top level, and owns it. It prints nothing. */
void report_object(const char *key, json_object *object);

/* A line for people; it is not in the JSON. */
void report_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Goes to stderr and into the JSON's "warnings". */
void report_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Starts a table, whose rows join the top-level array `key`. `columns` must outlive it. */
void report_table(const char *key, const struct column *columns, const char *title_format, ...)
    __attribute__((format(printf, 3, 4)));

/* Prints a row of the current table, and owns it. */
void report_row(json_object *row);

/* The index-th row of that array so far, or null. */
json_object *reported_row(const char *key, size_t index);

/* A row's "noisy" lists the keys of its doubtful ratios. Tables print those with a question mark.
 */
void mark_noisy(json_object *row, const char *key);
bool is_marked_noisy(json_object *row, const char *key);
bool showed_a_noisy_ratio(void);

/* Says what is being worked on, in a line that the next output erases. Only on a terminal. */
void report_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
