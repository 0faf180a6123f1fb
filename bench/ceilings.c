#include "ceilings.h"

#include "support.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A multiple of every stream count's lines, but not of a page: streams that start a power of two
 * apart would compete for cache sets and memory banks. */
enum { SHARE_UNIT_BYTES = 24 * 67 * CACHE_LINE_BYTES, LEAST_READ_BYTES = 64000000 };

/* Which pattern reads fastest varies from moment to moment, so each cell races the best few. */
enum { READERS = 3, PROBES = READERS + ARITHMETICS };

struct read_pattern {
    size_t streams;
    enum prefetch prefetch;
};

/* Set up once, and kept until the process ends. */
static struct {
    const struct probes *probes;
    int threads;
    char *memory;
    size_t share_bytes; /* what one thread reads in one call */
    size_t slices, turn;
    struct racer readers[READERS];
} machine;

static const struct probes *probes_for(const char *isa) {
    static const struct probes *const all[] = {
#ifdef __x86_64__
        &probes_avx2,        &probes_avx2_vnni,   &probes_avx512,
        &probes_avx512_vnni, &probes_avx512_bf16,
#elif defined __aarch64__
        &probes_neon, &probes_neon_dot, &probes_neon_i8mm,
#endif
        &probes_portable};
    if (!strcmp(isa, "avx512-amx")) isa = "avx512-vnni"; /* the tile unit has no probe */
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (!strcmp(all[i]->isa, isa)) return all[i];
    die("there are no probes for the instruction set %s", isa);
}

/* The memory's limit is the same whatever SWIGLU_ISA says. */
static const struct probes *widest_probes(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bw")) return &probes_avx512;
    if (__builtin_cpu_supports("avx2")) return &probes_avx2;
#endif
    return &probes_portable;
}

static size_t slice_bytes(void) { return machine.share_bytes * (size_t)machine.threads; }

static void read_share(void *arg, size_t thread) {
    const struct read_pattern *pattern = arg;
    const char *slice = machine.memory + machine.turn % machine.slices * slice_bytes();
    machine.probes->read(slice + thread * machine.share_bytes, machine.share_bytes,
                         pattern->streams, pattern->prefetch);
}

static void read_next_slice(void *pattern) {
    run_on_threads(machine.threads, read_share, pattern);
    machine.turn++;
}

static int fastest_first(const void *a, const void *b) {
    double left = ((const struct racer *)a)->seconds, right = ((const struct racer *)b)->seconds;
    return (left > right) - (left < right);
}

static void choose_readers(const struct options *options) {
    static struct read_pattern patterns[] = {
        {1, NO_PREFETCH},   {2, NO_PREFETCH},   {3, NO_PREFETCH},   {4, NO_PREFETCH},
        {6, NO_PREFETCH},   {8, NO_PREFETCH},   {1, NEAR_PREFETCH}, {2, NEAR_PREFETCH},
        {3, NEAR_PREFETCH}, {4, NEAR_PREFETCH}, {6, NEAR_PREFETCH}, {8, NEAR_PREFETCH},
        {1, FAR_PREFETCH},  {2, FAR_PREFETCH},  {4, FAR_PREFETCH}};
    struct racer readers[COUNT_OF(patterns)];
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        readers[i] = (struct racer){.run = read_next_slice, .state = &patterns[i]};
    race(&(struct options){.rounds = options->seconds > 0 ? 9 : 1}, readers, COUNT_OF(readers));
    qsort(readers, COUNT_OF(readers), sizeof *readers, fastest_first);
    memcpy(machine.readers, readers, sizeof machine.readers);
}

static void set_up_reading(const struct options *options) {
    machine.probes = widest_probes();
    machine.threads = options->threads;
    size_t total =
        options->rotate_bytes > LEAST_READ_BYTES ? options->rotate_bytes : LEAST_READ_BYTES;
    machine.slices = 4;
    machine.share_bytes =
        (total / machine.slices / (size_t)machine.threads / SHARE_UNIT_BYTES | 1) *
        SHARE_UNIT_BYTES;
    machine.memory = allocate_resident(machine.slices, slice_bytes());
    choose_readers(options);
}

struct multiplier {
    double (*probe)(void);
    int threads, repeats;
    double operations; /* of one call, on all the threads */
};

/* A call lasts about 3 ms, so that the cost of starting the threads vanishes. */
static struct multiplier new_multiplier(double (*probe)(void), int threads) {
    probe();
    double start = now(), operations = probe();
    int repeats = 1 + (int)(3e-3 / (now() - start + 1e-6));
    return (struct multiplier){probe, threads, repeats, operations * repeats * threads};
}

static void multiply_share(void *arg, size_t thread) {
    (void)thread;
    const struct multiplier *multiplier = arg;
    for (int i = 0; i < multiplier->repeats; i++) multiplier->probe();
}

static void multiply(void *arg) {
    run_on_threads(((struct multiplier *)arg)->threads, multiply_share, arg);
}

static struct ceilings highest;

struct ceilings highest_ceilings(void) {
    return highest;
}

void note_rates(double read_bytes, enum arithmetic kind, double operations) {
    highest.read_bytes = fmax(highest.read_bytes, read_bytes);
    highest.operations[kind] = fmax(highest.operations[kind], operations);
}

struct ceilings race_with_ceilings(const struct options *options, struct racer *racers,
                                   size_t count) {
    if (!machine.memory) set_up_reading(options);
    assert(options->threads == machine.threads && count + PROBES <= MAX_RACERS);
    const struct probes *probes = probes_for(swiglu_isa());
    struct multiplier multipliers[ARITHMETICS];
    struct racer all[MAX_RACERS], *peaks = all + READERS;
    for (size_t i = 0; i < ARITHMETICS; i++) {
        multipliers[i] = new_multiplier(probes->multiply[i], options->threads);
        peaks[i] = (struct racer){.run = multiply, .state = &multipliers[i]};
    }
    memcpy(all, machine.readers, sizeof machine.readers);
    for (size_t i = 0; i < count; i++) all[PROBES + i] = racers[i];
    race(options, all, PROBES + count);
    for (size_t i = 0; i < count; i++) racers[i] = all[PROBES + i];
    qsort(all, READERS, sizeof *all, fastest_first);
    struct ceilings limits = {.read_bytes = (double)slice_bytes() / all[0].seconds,
                              .unsteadiness = peaks[IN_F32].spread};
    for (enum arithmetic i = 0; i < ARITHMETICS; i++) {
        limits.operations[i] = multipliers[i].operations / peaks[i].seconds;
        note_rates(limits.read_bytes, i, limits.operations[i]);
    }
    return limits;
}

double sample_f32_peak(int threads) {
    struct multiplier f32 = new_multiplier(probes_for(swiglu_isa())->multiply[IN_F32], threads);
    struct racer probe = {.run = multiply, .state = &f32};
    race(&(struct options){.rounds = 3}, &probe, 1);
    return f32.operations / probe.seconds;
}
