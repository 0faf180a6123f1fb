#include "neighbours.h"

#include "choices.h"
#include "models.h"

typedef bool (*question)(device *, const tensor *);

/* Other threads may read these while one is added. */
enum { MOST_NEIGHBOURS = 64 };
static struct {
    const device *device;
    question theirs;
} neighbours[MOST_NEIGHBOURS];
static atomic_size_t count;

static bool ask_original(device *d, const tensor *node) {
    size_t i = count - 1;
    while (neighbours[i].device != d) i--;
    return neighbours[i].theirs(d, node);
}

/* The scheduler asks BLAS about a node just before it asks the GPUs. */
static _Thread_local const tensor *taken_from_blas;

/* BLAS would take every long batch before the CPU's back end saw it. */
static bool blas_supports(device *d, const tensor *node) {
    const bool supported = ask_original(d, node);
    const bool is_ours =
        supported && is_product(node) && lies_in(node->src[0], USAGE_WEIGHTS) && should_take(node);
    taken_from_blas = is_ours ? node : NULL;
    return supported && !is_ours;
}

/* A GPU asks for long batches on the CPU's weights, but not on BLAS's or on repacked ones. */
static bool gpu_offloads(device *d, const tensor *node) {
    return ask_original(d, node) && node != taken_from_blas &&
           !(is_product(node) && is_claimed(node->src[0]));
}

static void wrap(device *d, int index, question ours) {
    word *now = (word *)d + index;
    if (!*now || *now == (word)ours || count == MOST_NEIGHBOURS) return;
    neighbours[count].device = d;
    neighbours[count].theirs = (question)*now;
    count++;
    *now = (word)ours;
}

void wrap_neighbours(void) {
    for (size_t i = 0; i < ggml.backend_dev_count(); i++) {
        device *d = ggml.backend_dev_get(i);
        const unsigned type = ggml.backend_dev_type(d);
        if (type != DEVICE_CPU && type != DEVICE_ACCEL) wrap(d, word_for.offload, gpu_offloads);
        if (strcmp(ggml.backend_dev_name(d), "BLAS") == 0)
            wrap(d, word_for.supports, blas_supports);
    }
}
