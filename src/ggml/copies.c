#include "copies.h"

#include <stdlib.h>

#include "system.h"

struct copy {
    unsigned type;
    uint64_t ne[4];
    bool is_halved;
    swiglu_linear *layers[]; /* for each matrix, or each half */
};

/* This heads some mapped pages, in which copies lie end to end. */
typedef struct slab {
    struct slab *next;
    size_t bytes, used;
} slab;

static size_t halves_of(const matrices *m) { return m->is_halved ? 2 : 1; }

swiglu_matrix matrix_at(const matrices *m, size_t index, size_t half) {
    const tensor *w = m->weight;
    const size_t row = half * w->ne[1] / 2;
    swiglu_matrix view = {.bias = m->bias ? (float *)m->bias->data + index * w->ne[1] + row : NULL,
                          .scale = m->scale ? ((float *)m->scale->data)[index] : 0};
    if (m->copy) {
        view.packed = m->copy->layers[index * halves_of(m) + half];
        return view;
    }
    view.data = (char *)w->data + index / w->ne[2] * w->nb[3] + index % w->ne[2] * w->nb[2] +
                row * w->nb[1];
    view.type = (swiglu_type)w->type;
    view.row_stride_bytes = w->ne[1] > 1 ? w->nb[1] : 0;
    return view;
}

bool copy_serves(const copy *made, const matrices *m) {
    return made->type == m->weight->type && made->is_halved == m->is_halved &&
           memcmp(made->ne, m->weight->ne, sizeof made->ne) == 0;
}

void empty_store(store *s) {
    for (slab *gone = s->slabs; gone; gone = s->slabs) {
        s->slabs = gone->next;
        unmap_pages(gone, gone->bytes);
    }
}

/* Packed weights are a little larger than the file's, so the last few get slabs of their own. */
static slab *slab_with_room(store *s, size_t bytes) {
    for (slab *each = s->slabs; each; each = each->next)
        if (each->bytes - each->used >= bytes) return each;
    bytes = sizeof(slab) + (!s->slabs && s->expected > bytes ? s->expected : bytes);
    slab *added = map_pages(bytes);
    if (!added) return NULL;
    *added = (slab){.next = s->slabs, .bytes = bytes, .used = sizeof(slab)};
    s->slabs = added;
    return added;
}

/* The layers are packed in portions: by one thread each, or all as one by the whole crew. */
typedef struct packing {
    matrices source;
    copy *made;
    size_t count, room; /* of the layers, and the most bytes that one takes */
    size_t portions;
    crew *crew;
    char *memory, *end; /* `end` follows the last layer */
    atomic_bool failed;
} packing;

static swiglu_linear_desc describe_layer(const packing *job, size_t layer) {
    const matrices *m = &job->source;
    return (swiglu_linear_desc){.d_in = m->weight->ne[0],
                                .d_out = m->weight->ne[1] / halves_of(m),
                                .weight = matrix_at(m, layer / halves_of(m), layer % halves_of(m)),
                                .pack = true,
                                .threads = 1};
}

/* Compressed layers take less than their room, and a gap smaller than a huge page would stay
 * resident. So each portion's lie end to end. */
static void pack_portion(void *argument, size_t portion) {
    packing *job = argument;
    const size_t first = job->count * portion / job->portions;
    char *next = job->memory + first * job->room;
    for (size_t i = first; i < job->count * (portion + 1) / job->portions; i++) {
        swiglu_linear_desc desc = describe_layer(job, i);
        desc.memory = next;
        desc.memory_bytes = job->room;
        if (job->portions == 1) {
            desc.threads = job->crew->threads;
            desc.parallel_for = run_round;
            desc.pool = job->crew;
        }
        size_t used;
        if (swiglu_linear_create(&desc, &job->made->layers[i]) != SWIGLU_OK ||
            swiglu_linear_used_bytes(job->made->layers[i], &used) != SWIGLU_OK) {
            job->failed = true;
            return;
        }
        next += used;
    }
    if (portion + 1 == job->portions) job->end = next;
}

static bool pack(packing *job, store *s) {
    const swiglu_linear_desc first = describe_layer(job, 0);
    if (swiglu_linear_bytes(&first, &job->room) != SWIGLU_OK) return false;
    slab *space = slab_with_room(s, job->count * job->room);
    if (!space) return false;
    job->memory = (char *)space + space->used;
    if (job->portions == 1)
        pack_portion(job, 0);
    else
        run_round(job->crew, job->portions, pack_portion, job);
    if (job->failed) return false;
    space->used += (size_t)(job->end - job->memory);
    return true;
}

copy *make_copy(const matrices *m, store *s, crew *c) {
    if (s->has_failed) return NULL;
    const tensor *w = m->weight;
    const size_t threads = (size_t)c->threads;
    /* Threads that shared a small expert would all wait for the same new huge page. */
    packing job = {.source = {.weight = w, .is_halved = m->is_halved},
                   .count = w->ne[2] * w->ne[3] * halves_of(m),
                   .portions = w->ne[2] >= threads ? threads : 1,
                   .crew = c};
    job.made = malloc(sizeof(copy) + job.count * sizeof(swiglu_linear *));
    if (!job.made || !pack(&job, s)) {
        free(job.made);
        s->has_failed = true;
        return NULL;
    }
    job.made->type = w->type;
    job.made->is_halved = m->is_halved;
    memcpy(job.made->ne, w->ne, sizeof w->ne);
    drop_pages(w->data, ggml.nbytes(w));
    return job.made;
}
