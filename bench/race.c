#include "race.h"

#include "support.h"

#include <assert.h>
#include <stdlib.h>
#include <time.h>

/* Short calls are timed in runs of about this length, as an engine would make them. */
static const double sample_seconds = 2e-3;

/* A first call that takes this long hides its own warm-up, and is too dear to throw away. */
static const double long_call_seconds = 0.25;

struct record {
    size_t calls_per_sample;
    size_t count;
    double samples[MAX_ROUNDS];
};

static double time_calls(const struct racer *racer, size_t calls) {
    double start = now();
    for (size_t i = 0; i < calls; i++) racer->run(racer->state);
    return (now() - start) / (double)calls;
}

/* A pool of its own must first outlast the spinning of OpenMP's workers, and then let its own,
 * which in OpenBLAS spin for about 0.1 s, fall asleep. */
static double take_sample(const struct racer *racer, size_t calls) {
    if (!racer->leaves_spinners) {
        if (calls > 1) racer->run(racer->state); /* wakes the threads */
        return time_calls(racer, calls);
    }
    for (double settled = now() + 0.05; now() < settled;) racer->run(racer->state);
    double seconds = time_calls(racer, calls);
    nanosleep(&(struct timespec){.tv_nsec = 150000000}, NULL);
    return seconds;
}

static void warm_up(const struct racer *racer, struct record *record) {
    double seconds = take_sample(racer, 1);
    if (seconds >= long_call_seconds) record->samples[record->count++] = seconds;
    if (seconds < sample_seconds) seconds = take_sample(racer, 4);
    record->calls_per_sample = 1 + (size_t)(sample_seconds / (seconds + 1e-8));
}

static void shuffle(size_t *order, size_t count, uint64_t *random) {
    for (size_t i = 0; i < count; i++) {
        size_t j = next_random(random) % (i + 1);
        order[i] = order[j];
        order[j] = i;
    }
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double quantile(const struct record *sorted, double share) {
    double place = share * (double)(sorted->count - 1);
    size_t below = (size_t)place, above = smaller(below + 1, sorted->count - 1);
    double gap = sorted->samples[above] - sorted->samples[below];
    return sorted->samples[below] + (place - (double)below) * gap;
}

static void summarise(struct record *record, struct racer *racer) {
    qsort(record->samples, record->count, sizeof(double), ascending);
    racer->seconds = quantile(record, 0.5);
    racer->spread = (quantile(record, 0.75) - quantile(record, 0.25)) / racer->seconds;
    racer->rounds = record->count;
    /* If most samples stall alike, the spread is small, but the quickest one still shows it. */
    racer->is_noisy =
        record->count < 3 || racer->spread > 0.25 || racer->seconds > 2 * record->samples[0];
}

void race(const struct options *options, struct racer *racers, size_t count) {
    assert(count <= MAX_RACERS && options->rounds <= MAX_ROUNDS);
    struct record *records = allocate(count, sizeof *records);
    for (size_t i = 0; i < count; i++) warm_up(&racers[i], &records[i]);

    size_t order[MAX_RACERS] = {0};
    uint64_t random = 1;
    double deadline = now() + options->seconds * (double)count;
    for (size_t round = 0; round < MAX_ROUNDS; round++) {
        if (round >= options->rounds && now() >= deadline) break;
        shuffle(order, count, &random);
        for (size_t i = 0; i < count; i++) {
            struct record *record = &records[order[i]];
            if (record->count > round) continue;
            record->samples[record->count++] =
                take_sample(&racers[order[i]], record->calls_per_sample);
        }
    }
    for (size_t i = 0; i < count; i++) summarise(&records[i], &racers[i]);
    free(records);
}
