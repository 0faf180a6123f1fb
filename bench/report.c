#include "report.h"

#include "support.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { CELL_BYTES = 128, MESSAGE_BYTES = 1024 };

static struct {
    bool json, progress_showing, showed_noise;
    json_object *document, *rows;
    const struct column *columns;
} report;

static void erase_progress(void) {
    if (report.progress_showing) fputs("\r\033[K", stderr);
    report.progress_showing = false;
}

static FILE *for_people(void) {
    erase_progress();
    return report.json ? stderr : stdout;
}

static json_object *top_level_array(const char *key) {
    json_object *array = json_object_object_get(report.document, key);
    return array ? array : put_array(report.document, key);
}

void report_begin(bool json) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    report.json = json;
    report.document = new_object();
    put_text(report.document, "version", SWIGLU_VERSION);
    top_level_array("warnings");
}

void report_end(void) {
    erase_progress();
    if (report.json) {
        const char *text = json_object_to_json_string_ext(
            report.document,
            JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
        if (!text) die("out of memory for the report");
        puts(text);
    }
    json_object_put(report.document);
    if (fflush(stdout) || ferror(stdout)) die("could not write to standard output");
}

void report_object(const char *key, json_object *object) {
    put_value(report.document, key, object);
}

void report_line(const char *format, ...) {
    FILE *out = for_people();
    va_list arguments;
    va_start(arguments, format);
    vfprintf(out, format, arguments);
    va_end(arguments);
    fputc('\n', out);
}

void report_warning(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    erase_progress();
    fprintf(stderr, "Warning: %s\n", message);
    append_text(top_level_array("warnings"), message);
}

void report_progress(const char *format, ...) {
    if (!isatty(STDERR_FILENO)) return;
    erase_progress();
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputs(" ...", stderr);
    report.progress_showing = true;
}

static void print_cell(FILE *out, const struct column *column, const char *text) {
    int width = (int)strlen(column->heading);
    if (column->width > width) width = column->width;
    bool is_last = !column[1].key;
    if (column->format == AS_TEXT) width = is_last ? 0 : -width;
    fprintf(out, "%*s%s", width, text, is_last ? "\n" : "  ");
}

void report_table(const char *key, const struct column *columns, const char *title_format, ...) {
    report.rows = top_level_array(key);
    report.columns = columns;
    FILE *out = for_people();
    va_list arguments;
    va_start(arguments, title_format);
    fputc('\n', out);
    vfprintf(out, title_format, arguments);
    fputc('\n', out);
    va_end(arguments);
    for (const struct column *column = columns; column->key; column++)
        print_cell(out, column, column->heading);
}

static int decimals_for_three_digits(double value) {
    if (value == 0 || !isfinite(value) || fabs(value) >= 100) return 0;
    return (int)fmin(2 - floor(log10(fabs(value))), 6);
}

static void format_number(char text[CELL_BYTES], column_format format, double value) {
    if (format == AS_MEGABYTES) value /= 1e6;
    switch (format) {
    case AS_COUNT: snprintf(text, CELL_BYTES, "%.0f", value); break;
    case AS_PERCENT: snprintf(text, CELL_BYTES, "%.*f%%", fabs(value) < 0.0995, 100 * value); break;
    case AS_RATIO: snprintf(text, CELL_BYTES, "%.2fx", value); break;
    case AS_ERROR: snprintf(text, CELL_BYTES, "%.1e", value); break;
    default: snprintf(text, CELL_BYTES, "%.*f", decimals_for_three_digits(value), value);
    }
}

json_object *reported_row(const char *key, size_t index) {
    json_object *rows = json_object_object_get(report.document, key);
    return rows ? json_object_array_get_idx(rows, index) : NULL;
}

void mark_noisy(json_object *row, const char *key) {
    json_object *keys = json_object_object_get(row, "noisy");
    append_text(keys ? keys : put_array(row, "noisy"), key);
}

bool is_marked_noisy(json_object *row, const char *key) {
    json_object *keys = json_object_object_get(row, "noisy");
    for (size_t i = 0; keys && i < json_object_array_length(keys); i++)
        if (strcmp(json_object_get_string(json_object_array_get_idx(keys, i)), key) == 0)
            return true;
    return false;
}

bool showed_a_noisy_ratio(void) { return report.showed_noise; }

void report_row(json_object *row) {
    FILE *out = for_people();
    for (const struct column *column = report.columns; column->key; column++) {
        json_object *item = json_object_object_get(row, column->key);
        char number[CELL_BYTES] = "-";
        bool is_text = json_object_is_type(item, json_type_string);
        if (item && !is_text) format_number(number, column->format, json_object_get_double(item));
        if (is_marked_noisy(row, column->key)) {
            snprintf(number + strcspn(number, "x"), 2, "?"); /* in place of a ratio's x */
            report.showed_noise = true;
        }
        print_cell(out, column, is_text ? json_object_get_string(item) : number);
    }
    append_value(report.rows, row);
}
