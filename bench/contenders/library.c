/* The library's inference layer: borrowed or packed, in each arithmetic. */
#include "contenders/contenders.h"

#include "contenders/build.h"
#include "contenders/workload.h"
#include "support.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct build this_build = {swiglu_last_error,
                                        swiglu_layer_bytes,
                                        swiglu_layer_create,
                                        swiglu_layer_workspace_bytes,
                                        swiglu_layer_run,
                                        swiglu_layer_destroy,
                                        swiglu_experts_workspace_bytes,
                                        swiglu_experts_run};

static void require_of(const struct build *build, swiglu_status status) {
    if (status != SWIGLU_OK) die("%s", build->last_error());
}

struct state {
    const struct build *build;
    const struct workload *workload;
    swiglu_layer **layers; /* [copies, experts] */
    char *memory;
    bool mixed_precision;
    swiglu_experts experts;
    swiglu_batch batch;
};

/* Mixed precision runs on the layer that `.fast` makes, or its borrowing twin. */
static enum arithmetic described_arithmetic(const struct contender *contender,
                                            const struct workload *workload) {
    return contender->arithmetic == IN_MIXED_PRECISION ? narrowest_arithmetic(workload)
                                                       : contender->arithmetic;
}

static swiglu_layer_desc describe_layer(const struct contender *contender,
                                        const struct workload *workload, size_t index) {
    swiglu_layer_desc desc = workload_layer(workload, index);
    desc.pack = contender->packs;
    desc.bf16_activations = described_arithmetic(contender, workload) == IN_BF16;
    desc.int8_activations = described_arithmetic(contender, workload) == IN_INT8;
    if (desc.pack) desc.threads = workload->threads;
    return desc;
}

/* Packs into fresh small pages, and counts those that the process then holds. */
static size_t resident_bytes(const struct build *build, const swiglu_config *config,
                             swiglu_layer_desc desc, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = (bytes + page - 1) / page, held = 0;
    unsigned char *is_held = allocate(pages, 1);
    desc.memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    desc.memory_bytes = bytes;
    if (desc.memory == MAP_FAILED) die("out of memory: %zu bytes were refused", bytes);
    madvise(desc.memory, bytes, MADV_NOHUGEPAGE);
    swiglu_layer *layer = NULL;
    require_of(build, build->layer_create(config, &desc, &layer));
    if (mincore(desc.memory, bytes, is_held)) die("the system does not say which pages are held");
    for (size_t i = 0; i < pages; i++) held += is_held[i] & 1;
    munmap(desc.memory, bytes);
    free(is_held);
    return smaller(held * page, bytes);
}

static void *load_on(const struct build *build, const struct contender *contender,
                     const struct workload *workload, struct packing *packing) {
    const enum arithmetic described = described_arithmetic(contender, workload);
    if (described != IN_F32 && described != narrowest_arithmetic(workload)) return NULL;
    size_t count = workload->copies * workload->experts, bytes = 0;
    swiglu_layer_desc desc = describe_layer(contender, workload, 0);
    swiglu_status status = build->layer_bytes(&workload->config, &desc, &bytes);
    if (status != SWIGLU_OK && build != &this_build) return NULL;
    require(status);

    if (contender->packs)
        packing->resident_bytes =
            resident_bytes(build, &workload->config, desc, bytes) * workload->experts;

    struct state *state = allocate(1, sizeof *state);
    state->build = build;
    state->workload = workload;
    state->mixed_precision = contender->arithmetic == IN_MIXED_PRECISION;
    state->layers = allocate(count, sizeof(swiglu_layer *));
    state->memory = allocate_resident(count, bytes);
    double start = now();
    for (size_t i = 0; i < count; i++) {
        desc = describe_layer(contender, workload, i);
        desc.memory = state->memory + i * bytes;
        desc.memory_bytes = bytes;
        require_of(build, build->layer_create(&workload->config, &desc, &state->layers[i]));
    }
    packing->seconds = (now() - start) / (double)workload->copies;
    packing->bytes = bytes * workload->experts;
    return state;
}

static void *load(const struct contender *contender, const struct workload *workload,
                  struct packing *packing) {
    return load_on(&this_build, contender, workload, packing);
}

static void prepare(void *arg, const struct job *job) {
    struct state *state = arg;
    const struct build *build = state->build;
    const struct workload *workload = state->workload;
    free(state->batch.workspace);
    state->batch = (swiglu_batch){.tokens = job->tokens,
                                  .x = job->x,
                                  .y = job->y,
                                  .threads = workload->threads,
                                  .mixed_precision = state->mixed_precision};
    state->experts = (swiglu_experts){.layers = state->layers,
                                      .count = workload->experts,
                                      .per_token = workload->active,
                                      .chosen = job->chosen,
                                      .weights = job->weights};
    size_t bytes = 0;
    require_of(build, workload->active
                          ? build->experts_workspace_bytes(&state->experts, &state->batch, &bytes)
                          : build->layer_workspace_bytes(state->layers[0], &state->batch, &bytes));
    state->batch.workspace = allocate_resident(bytes, 1);
    state->batch.workspace_bytes = bytes;
}

static void run(void *arg, size_t copy) {
    struct state *state = arg;
    const struct build *build = state->build;
    state->experts.layers = state->layers + copy * state->workload->experts;
    state->batch.threads = state->workload->threads;
    require_of(build, state->workload->active
                          ? build->experts_run(&state->experts, &state->batch)
                          : build->layer_run(state->layers[copy], &state->batch));
}

static void unload(void *arg) {
    struct state *state = arg;
    for (size_t i = 0; i < state->workload->copies * state->workload->experts; i++)
        state->build->layer_destroy(state->layers[i]);
    free(state->batch.workspace);
    free(state->memory);
    free(state->layers);
    free(state);
}

/* clang-format off */
#define CONTENDERS(prefix, load)                                                                   \
    {prefix "borrowed", false, IN_F32, load, prepare, run, unload},                                \
    {prefix "borrowed-bf16", false, IN_BF16, load, prepare, run, unload},                          \
    {prefix "borrowed-int8", false, IN_INT8, load, prepare, run, unload},                          \
    {prefix "packed", true, IN_F32, load, prepare, run, unload},                                   \
    {prefix "packed-bf16", true, IN_BF16, load, prepare, run, unload},                             \
    {prefix "packed-int8", true, IN_INT8, load, prepare, run, unload}
/* clang-format on */

/* An earlier build may lack mixed precision, so the last two have no twins. */
const struct contender_family library_family = {
    .name = "swiglu",
    .contenders = {CONTENDERS("", load),
                   {"borrowed-mixed", false, IN_MIXED_PRECISION, load, prepare, run, unload},
                   {"packed-mixed", true, IN_MIXED_PRECISION, load, prepare, run, unload}}};

#if BENCH_HAS_EARLIER
static void *load_earlier(const struct contender *contender, const struct workload *workload,
                          struct packing *packing) {
    return load_on(&earlier_build, contender, workload, packing);
}

const struct contender_family earlier_family = {
    .name = "earlier",
    .describe = describe_earlier_build,
    .contenders = {CONTENDERS(EARLIER_PREFIX, load_earlier)}};
#endif
