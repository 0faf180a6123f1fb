#include "machine.h"

#include "blas.h"
#include "ceilings.h"
#include "contenders/contenders.h"
#include "report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

enum { NAME_BYTES = 256 };

static json_object *machine;

/* Arm's /proc/cpuinfo has no model name, so there the architecture stands in. */
static void find_cpu_name(char name[NAME_BYTES]) {
    struct utsname system = {0};
    uname(&system);
    snprintf(name, NAME_BYTES, "%s", system.machine);
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file) return;
    char line[NAME_BYTES];
    while (fgets(line, sizeof line, file) && sscanf(line, "model name : %255[^\n]", name) != 1) {
    }
    fclose(file);
}

static void report_peers(void) {
    json_object *peers = put_object(machine, "peers");
    for (const struct contender_family *const *family = contender_families(); *family; family++) {
        if (!(*family)->describe) continue;
        const char *description = (*family)->describe();
        put_text(peers, (*family)->name, description);
        report_line("Peer:    %s", description);
    }
}

static void warn_if_busy(const struct options *options) {
    report_progress("measuring the machine's limits");
    struct options briefly = *options;
    briefly.seconds = fmin(options->seconds, 0.05);
    const double unsteadiness = race_with_ceilings(&briefly, NULL, 0).unsteadiness;
    if (unsteadiness > 0.25)
        report_warning("the same loop's time varies by %.0f%%: is something else running?",
                       100 * unsteadiness);
}

void report_machine(const struct options *options) {
    char cpu[NAME_BYTES];
    find_cpu_name(cpu);
    machine = new_object();
    put_text(machine, "cpu", cpu);
    put_text(machine, "isa", swiglu_isa());
    put_number(machine, "threads", options->threads);
    put_text(machine, "compiler", BENCH_COMPILER);
    put_number(machine, "rotate_bytes", (double)options->rotate_bytes);
    report_line("swiglu %s, built with %s", SWIGLU_VERSION, BENCH_COMPILER);
    report_line("CPU:     %s; instruction set %s; %d thread%s", cpu, swiglu_isa(), options->threads,
                options->threads == 1 ? "" : "s");
    blas_use_threads(options->threads);
    report_blas(machine);
    report_peers();
    warn_if_busy(options);
    report_object("machine", machine);
}

void report_limits(void) {
    if (!machine) return;
    const struct ceilings limits = highest_ceilings();
    put_number(machine, "read_gb_per_second", limits.read_bytes / 1e9);
    put_number(machine, "f32_peak_gflops", limits.operations[IN_F32] / 1e9);
    put_number(machine, "bf16_peak_gflops", limits.operations[IN_BF16] / 1e9);
    put_number(machine, "int8_peak_gops", limits.operations[IN_INT8] / 1e9);
    report_line(
        "\nLimits:  reading memory %.1f GB/s, f32 FMA %.0f GFLOP/s, bf16 %.0f, int8 %.0f GOP/s",
        limits.read_bytes / 1e9, limits.operations[IN_F32] / 1e9, limits.operations[IN_BF16] / 1e9,
        limits.operations[IN_INT8] / 1e9);
}
