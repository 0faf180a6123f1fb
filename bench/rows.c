#include "rows.h"

#include <math.h>

cJSON *new_row(const char *contender, const swiglu_config *config, size_t tokens, int threads) {
    cJSON *row = cJSON_CreateObject();
    cJSON_AddStringToObject(row, "contender", contender);
    cJSON_AddNumberToObject(row, "d_model", (double)config->d_model);
    cJSON_AddNumberToObject(row, "d_hidden", (double)config->d_hidden);
    cJSON_AddNumberToObject(row, "tokens", (double)tokens);
    cJSON_AddNumberToObject(row, "threads", threads);
    return row;
}

void add_timing(cJSON *row, const struct contender *timed) {
    cJSON_AddNumberToObject(row, "median_ms", 1e3 * timed->seconds);
    cJSON_AddNumberToObject(row, "spread", timed->spread);
    cJSON_AddNumberToObject(row, "rounds", (double)timed->rounds);
}

void add_rates(cJSON *row, const struct contender *timed, size_t tokens, struct work work,
               struct ceilings ceilings) {
    double bytes = work.bytes / timed->seconds, operations = work.operations / timed->seconds;
    double of_bandwidth = bytes / ceilings.read_bytes;
    double of_peak = operations / ceilings.operations[work.arithmetic];
    cJSON_AddNumberToObject(row, "tokens_per_second", (double)tokens / timed->seconds);
    cJSON_AddNumberToObject(row, "gflops", operations / 1e9);
    cJSON_AddNumberToObject(row, "gb_per_second", bytes / 1e9);
    cJSON_AddNumberToObject(row, "share_of_bandwidth", of_bandwidth);
    cJSON_AddNumberToObject(row, "share_of_peak", of_peak);
    cJSON_AddNumberToObject(row, "share_of_limit", fmax(of_bandwidth, of_peak));
    cJSON_AddStringToObject(row, "limited_by", of_bandwidth > of_peak ? "memory" : "compute");
}

void add_memory(cJSON *row, const swiglu_batch *batch) {
    cJSON_AddNumberToObject(row, "saved_bytes", (double)batch->saved_bytes);
    cJSON_AddNumberToObject(row, "workspace_bytes", (double)batch->workspace_bytes);
    cJSON_AddNumberToObject(row, "activation_bytes",
                            (double)(batch->saved_bytes + batch->workspace_bytes));
}

bool check_error(const char *contender, double error, double tolerance) {
    if (error <= tolerance) return true;
    report_warning("%s is wrong, and is not timed: its error is %.2g, and %.2g is allowed",
                   contender, error, tolerance);
    return false;
}
