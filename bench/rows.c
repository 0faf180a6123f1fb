#include "rows.h"

#include <math.h>

json_object *new_row(const char *contender, const swiglu_config *config, size_t tokens,
                     int threads) {
    json_object *row = new_object();
    put_text(row, "contender", contender);
    put_number(row, "d_model", (double)config->d_model);
    put_number(row, "d_hidden", (double)config->d_hidden);
    put_number(row, "tokens", (double)tokens);
    put_number(row, "threads", threads);
    return row;
}

void add_timing(json_object *row, const struct racer *timed) {
    put_number(row, "median_ms", 1e3 * timed->seconds);
    put_number(row, "spread", timed->spread);
    put_number(row, "rounds", (double)timed->rounds);
}

void add_ratio(json_object *row, const char *key, const struct racer *over,
               const struct racer *under) {
    put_number(row, key, over->seconds / under->seconds);
    if (over != under && (over->is_noisy || under->is_noisy)) mark_noisy(row, key);
}

void add_rates(json_object *row, const struct racer *timed, size_t tokens, struct work work,
               struct ceilings ceilings) {
    double bytes = work.bytes / timed->seconds, operations = work.operations / timed->seconds;
    double of_bandwidth = bytes / ceilings.read_bytes;
    double of_peak = operations / ceilings.operations[work.arithmetic];
    note_rates(bytes, work.arithmetic, operations);
    put_number(row, "tokens_per_second", (double)tokens / timed->seconds);
    put_number(row, "gflops", operations / 1e9);
    put_number(row, "gb_per_second", bytes / 1e9);
    put_number(row, "share_of_bandwidth", of_bandwidth);
    put_number(row, "share_of_peak", of_peak);
    put_number(row, "share_of_limit", fmax(of_bandwidth, of_peak));
    put_text(row, "limited_by", of_bandwidth > of_peak ? "memory" : "compute");
}

void add_memory(json_object *row, const swiglu_batch *batch) {
    put_number(row, "saved_bytes", (double)batch->saved_bytes);
    put_number(row, "workspace_bytes", (double)batch->workspace_bytes);
    put_number(row, "activation_bytes", (double)(batch->saved_bytes + batch->workspace_bytes));
}

bool check_error(const char *contender, double error, double tolerance) {
    if (error <= tolerance) return true;
    report_warning("%s is wrong, and is not timed: its error is %.2g, and %.2g is allowed",
                   contender, error, tolerance);
    return false;
}
