#include "suites/neighbours.h"

#include "contenders/workload.h"
#include "rows.h"
#include "support.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum runner { ONE_THREAD, POOL, OPENMP, RUNNERS };
static const char *const runner_names[] = {"one-thread", "pool", "openmp"};

enum neighbour { NOBODY, BUSY_CORE, SECOND_COPY, NEIGHBOURS };
static const char *const neighbour_names[] = {"nobody", "busy-core", "second-copy"};

static const struct column columns[] = {{"type", "type", AS_TEXT, 10},
                                        {"beside", "beside", AS_TEXT, 11},
                                        CONTENDER_COLUMN(11),
                                        {"mean_ms", "mean ms", AS_NUMBER, 7},
                                        {"time_over_one_thread", "time/one thread", AS_RATIO, 0},
                                        {"time_over_openmp", "time/OpenMP", AS_RATIO, 0},
                                        {"cpu_ms_after_call", "CPU ms after", AS_NUMBER, 0},
                                        {0}};

/* A turn spans many of the scheduler's time slices, and a pause outlasts any spinning. */
static const double turn_seconds = 0.1, pause_seconds = 0.02;

struct decoder {
    swiglu_layer **layers;
    size_t count, next;
    swiglu_batch batches[RUNNERS];
};

struct totals {
    size_t calls;
    double seconds, cpu_after;
};

static DIR *list_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) die("cannot list this process's threads in /proc/self/task");
    return tasks;
}

/* After the last, it closes the list and gives 0. */
static pid_t next_thread(DIR *tasks) {
    for (const struct dirent *task = NULL; (task = readdir(tasks));)
        if (task->d_name[0] != '.') return (pid_t)strtol(task->d_name, NULL, 10);
    closedir(tasks);
    return 0;
}

/* OpenMP's workers exist already, so the calling thread's mask alone would not do. */
void confine_all_threads(const cpu_set_t *cpus) {
    DIR *tasks = list_threads();
    for (pid_t id = 0; (id = next_thread(tasks));) sched_setaffinity(id, sizeof *cpus, cpus);
}

cpu_set_t confine_to_cpus(int count) {
    cpu_set_t all;
    if (sched_getaffinity(0, sizeof all, &all)) die("cannot read this process's CPUs");
    cpu_set_t some = all;
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&some) > count; cpu--) CPU_CLR(cpu, &some);
    confine_all_threads(&some);
    return all;
}

static swiglu_status decode(struct decoder *decoder, enum runner runner) {
    if (++decoder->next >= decoder->count) decoder->next = 0;
    return swiglu_layer_run(decoder->layers[decoder->next], &decoder->batches[runner]);
}

/* A forked child cannot use its parent's workers, so a copy makes a pool of its own. */
static _Noreturn void be_neighbour(struct decoder *decoder, enum runner runner,
                                   enum neighbour neighbour) {
    if (neighbour == BUSY_CORE) {
        confine_to_cpus(1);
        for (;;) now();
    }
    swiglu_pool *pool = NULL;
    require(swiglu_pool_create(decoder->batches[POOL].threads, &pool));
    decoder->batches[POOL].pool = pool;
    decoder->next += decoder->count / 2;
    for (;;) require(decode(decoder, runner));
}

static pid_t start_neighbour(struct decoder *decoder, enum runner runner,
                             enum neighbour neighbour) {
    int ready[2];
    pid_t parent = getpid(), child = pipe(ready) == 0 ? fork() : -1;
    if (child < 0) die("cannot start a second process");
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)) _exit(1);
    close(ready[1]);
    char byte = 0;
    if (read(ready[0], &byte, 1) != 0) die("cannot wait for the second process");
    close(ready[0]);
    if (child == 0) be_neighbour(decoder, runner, neighbour);
    return child;
}

static void stop_neighbour(pid_t child) {
    int status = 0;
    kill(child, SIGKILL);
    if (waitpid(child, &status, 0) != child || !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        die("the second process ended early");
}

/* Each thread's own clock is read, as the process's lags by up to a tick for a running thread. */
static double workers_cpu_seconds(void) {
    enum { SCHEDULED_TIME_OF_A_THREAD = 6 }; /* as in pthread_getcpuclockid, which takes no id */
    double seconds = 0;
    DIR *tasks = list_threads();
    for (pid_t id = 0; (id = next_thread(tasks));) {
        struct timespec time = {0};
        if (id != getpid()) clock_gettime(~id * 8 + SCHEDULED_TIME_OF_A_THREAD, &time);
        seconds += (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
    }
    return seconds;
}

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(pause_seconds * 1e9)}, NULL);
}

/* The mean counts, as a median would hide the stalls. */
static void take_turn(struct decoder *decoder, enum runner runner, enum neighbour neighbour,
                      struct totals *totals) {
    pid_t child = neighbour == NOBODY ? 0 : start_neighbour(decoder, runner, neighbour);
    for (double warm = now() + pause_seconds; now() < warm;) require(decode(decoder, runner));
    double start = now();
    for (; now() < start + turn_seconds; totals->calls++) require(decode(decoder, runner));
    totals->seconds += now() - start;
    if (child) stop_neighbour(child);
    pause_briefly();
    if (child) return;

    require(decode(decoder, runner));
    double before = workers_cpu_seconds();
    pause_briefly();
    totals->cpu_after += workers_cpu_seconds() - before;
}

static void time_beside(const struct options *options, const struct workload *workload,
                        struct decoder *decoder, enum neighbour neighbour) {
#ifdef _OPENMP
    /* A forked copy would not use OpenMP. */
    size_t runners = neighbour == SECOND_COPY ? OPENMP : RUNNERS;
#else
    size_t runners = OPENMP;
#endif
    struct totals totals[RUNNERS] = {0};
    size_t rounds = 0;
    for (; rounds == 0 || totals[0].seconds < options->seconds; rounds++)
        for (enum runner runner = 0; runner < runners; runner++)
            take_turn(decoder, runner, neighbour, &totals[runner]);

    double means[RUNNERS] = {0};
    for (size_t i = 0; i < runners; i++) means[i] = totals[i].seconds / (double)totals[i].calls;
    for (size_t i = 0; i < runners; i++) {
        json_object *row =
            new_row(runner_names[i], &workload->config, 1, decoder->batches[i].threads);
        put_text(row, "type", workload_type_name(workload));
        put_text(row, "beside", neighbour_names[neighbour]);
        put_number(row, "mean_ms", 1e3 * means[i]);
        put_number(row, "rounds", (double)rounds);
        put_number(row, "time_over_one_thread", means[i] / means[ONE_THREAD]);
        if (runners > OPENMP) put_number(row, "time_over_openmp", means[i] / means[OPENMP]);
        if (neighbour == NOBODY && i != ONE_THREAD)
            put_number(row, "cpu_ms_after_call", 1e3 * totals[i].cpu_after / (double)rounds);
        report_row(row);
    }
}

static swiglu_layer **pack_layers(const struct workload *workload) {
    swiglu_layer **layers = allocate(workload->copies, sizeof(swiglu_layer *));
    for (size_t i = 0; i < workload->copies; i++) {
        swiglu_layer_desc desc = workload_layer(workload, i);
        desc.pack = true;
        desc.int8_activations = narrowest_arithmetic(workload) == IN_INT8;
        desc.bf16_activations = narrowest_arithmetic(workload) == IN_BF16;
        require(swiglu_layer_create(&workload->config, &desc, &layers[i]));
    }
    return layers;
}

bool time_neighbours(const struct options *options, const swiglu_config *config, swiglu_type type) {
    struct workload workload = synthetic_workload(options, config, type, 1, 0);
    struct decoder decoder = {.layers = pack_layers(&workload), .count = workload.copies};
    cpu_set_t all = confine_to_cpus(options->threads);
    swiglu_pool *pool = NULL;
    require(swiglu_pool_create(options->threads, &pool));

    size_t d_model = config->d_model;
    float *x = allocate((1 + RUNNERS) * d_model, sizeof(float));
    require(swiglu_init_normal(d_model, x, 1, 1));
    swiglu_batch batch = {.tokens = 1, .x = x, .threads = options->threads};
    require(swiglu_layer_workspace_bytes(decoder.layers[0], &batch, &batch.workspace_bytes));
    batch.workspace = allocate_resident(batch.workspace_bytes, 1);
    bool right = true;
    for (enum runner runner = 0; runner < RUNNERS; runner++) {
        batch.y = x + (1 + runner) * d_model;
        batch.threads = runner == ONE_THREAD ? 1 : options->threads;
        batch.parallel_for = runner == POOL ? swiglu_pool_run : NULL;
        batch.pool = runner == POOL ? pool : NULL;
        decoder.batches[runner] = batch;
        require(swiglu_layer_run(decoder.layers[0], &batch));
        right &= memcmp(batch.y, x + d_model, d_model * sizeof(float)) == 0;
    }

    report_table("neighbours", columns, "One token on %d CPUs that others may want: %zu x %zu",
                 options->threads, d_model, config->d_hidden);
    if (!right) report_warning("threads changed a packed layer's bits, so it is not timed");
    for (enum neighbour neighbour = 0; right && neighbour < NEIGHBOURS; neighbour++)
        time_beside(options, &workload, &decoder, neighbour);

    swiglu_pool_destroy(pool);
    confine_all_threads(&all);
    for (size_t i = 0; i < decoder.count; i++) swiglu_layer_destroy(decoder.layers[i]);
    free(decoder.layers);
    free(batch.workspace);
    free(x);
    free_workload(&workload);
    return right;
}
