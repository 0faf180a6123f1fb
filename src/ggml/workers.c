#include "workers.h"

#include <pthread.h>

static const char set_pool_name[] = "ggml_backend_cpu_set_threadpool";

/* What the CPU back end offers by name. */
static struct {
    void *(*procedure)(ggml_backend_reg_t, const char *);
    ggml_backend_set_n_threads_t set_threads;
    void (*set_pool)(ggml_backend_t, ggml_threadpool_t);
    ggml_threadpool_t (*new_pool)(struct ggml_threadpool_params *);
    void (*free_pool)(ggml_threadpool_t);
} cpu;

/* Before each graph, llama.cpp gives its CPU back end a pool, or none, and then gives every back
 * end a thread count. Nothing else tells us of that pool, whose idle workers would spin against a
 * second one. So we listen to the first call, and act on it in the second. */
static _Thread_local struct {
    ggml_backend_t backend;
    ggml_threadpool_t pool;
} overheard;

static void set_pool_and_listen(ggml_backend_t backend, ggml_threadpool_t pool) {
    overheard.backend = backend;
    overheard.pool = pool;
    cpu.set_pool(backend, pool);
}

static void *procedure_with_listener(ggml_backend_reg_t reg, const char *name) {
    if (strcmp(name, set_pool_name) == 0) return AS(void *, set_pool_and_listen);
    return cpu.procedure(reg, name);
}

#define FIND(pointer, reg, name)                                                                   \
    ((pointer) = AS(__typeof__(pointer), ggml.backend_reg_get_proc_address(reg, name)))

static bool uses_openmp(ggml_backend_reg_t reg) {
    ggml_backend_get_features_t features;
    FIND(features, reg, "ggml_backend_get_features");
    for (const struct ggml_backend_feature *feature = features(reg); feature->name; feature++)
        if (strcmp(feature->name, "OPENMP") == 0) return true;
    return false;
}

static void find_cpu_procedures(void) {
    ggml_backend_reg_t reg = ggml.backend_dev_backend_reg(cpu_device());
    FIND(cpu.set_threads, reg, "ggml_backend_set_n_threads");
    FIND(cpu.set_pool, reg, set_pool_name);
    FIND(cpu.new_pool, reg, "ggml_threadpool_new");
    FIND(cpu.free_pool, reg, "ggml_threadpool_free");
    /* With OpenMP, every pool of a thread stands for the same workers. */
    if (uses_openmp(reg)) return;
    cpu.procedure = reg->iface.get_proc_address;
    reg->iface.get_proc_address = procedure_with_listener;
}

static void run_share(struct ggml_tensor *node, int thread, int threads, void *arg) {
    (void)node;
    const workers *team = arg;
    for (size_t i = (size_t)thread; i < team->tasks; i += (size_t)threads)
        team->task(team->argument, i);
}

bool open_workers(workers *team) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!cpu_device()) return false;
    pthread_once(&once, find_cpu_procedures);

    const size_t bytes = 2 * ggml.tensor_overhead() + ggml.graph_overhead_custom(1, false);
    team->context = ggml.init((struct ggml_init_params){.mem_size = bytes});
    team->cpu = team->own_cpu = ggml.backend_dev_init(cpu_device(), NULL);
    if (!team->context || !team->cpu) {
        close_workers(team);
        return false;
    }
    team->graph = ggml.new_graph_custom(team->context, 1, false);
    ggml.build_forward_expand(team->graph,
                              ggml.custom_4d(team->context, GGML_TYPE_F32, 1, 1, 1, 1, NULL, 0,
                                             run_share, GGML_N_TASKS_MAX, team));
    return true;
}

void close_workers(workers *team) {
    ggml.backend_free(team->own_cpu);
    if (team->own_pool) cpu.free_pool(team->own_pool);
    ggml.free(team->context);
}

/* Without a pool, ggml would start new threads for each of the many pieces of a graph. */
static void lend_own_pool(workers *team) {
    if (team->own_pool_size < team->count) {
        cpu.set_pool(team->cpu, NULL);
        if (team->own_pool) cpu.free_pool(team->own_pool);
        struct ggml_threadpool_params params;
        ggml.threadpool_params_init(&params, team->count);
        team->own_pool = cpu.new_pool(&params);
        team->own_pool_size = team->count;
    }
    cpu.set_pool(team->cpu, team->own_pool);
}

void set_worker_count(workers *team, int count) {
    team->count = count < 1 ? GGML_DEFAULT_N_THREADS : MIN(count, GGML_MAX_N_THREADS);
    if (overheard.backend) {
        team->cpu = overheard.backend;
        team->program_has_pool = overheard.pool != NULL;
        overheard.backend = NULL;
    }
    if (!team->program_has_pool) lend_own_pool(team);
    cpu.set_threads(team->cpu, team->count);
}

void run_on_workers(void *team, size_t tasks, swiglu_task task, void *argument) {
    workers *all = team;
    all->tasks = tasks;
    all->task = task;
    all->argument = argument;
    /* The node needs no memory, and ggml looks for an abort only after it, so it always runs. */
    ggml.backend_graph_compute(all->cpu, all->graph);
}
