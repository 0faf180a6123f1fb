#include "weights.h"

#include <stdio.h>
#include <stdlib.h>

#include "system.h"

/* What was decided for the weight at one address. The library packs a matrix together with its
 * scale and bias, so a copy serves only products that have the same ones. */
typedef struct copy {
    struct copy *next;
    struct mapping *home;
    tensor weight;
    const void *scale, *bias;
    size_t piece_rows, room, count; /* each of `count` pieces has `room`; 0 pieces is no copy */
    atomic_bool finished;
    swiglu_linear **pieces; /* null until then, and if there was no memory after all */
} copy;

/* This heads a block of packed weights, which wastes at most one huge page. */
typedef struct slab {
    struct slab *next;
    size_t bytes, used;
} slab;

enum { BUCKETS = 1021, SLAB_BYTES = 128 << 20 };

typedef struct mapping {
    struct mapping *next;
    const buffer *buffer;
    bool forced;
    const char *objection;
    size_t uncopied, promised, resident; /* bytes: of the file, of all copies, of finished ones */
    slab *slabs;
    copy *copies[BUCKETS];
} mapping;

static atomic_bool locked;
static mapping *mappings;

static mapping **link_to(const buffer *b) {
    mapping **link = &mappings;
    while (*link && (*link)->buffer != b) link = &(*link)->next;
    return link;
}

static void forget_buffer(buffer *b) {
    lock(&locked);
    mapping **link = link_to(b), *gone = *link;
    if (gone) *link = gone->next;
    unlock(&locked);
    for (size_t i = 0; gone && i < BUCKETS; i++)
        for (copy *c; (c = gone->copies[i]); free(c->pieces), free(c)) gone->copies[i] = c->next;
    for (slab *s; gone && (s = gone->slabs); unmap_pages(s, s->bytes)) gone->slabs = s->next;
    free(gone);
}

/* Such a buffer owns no memory, so the slot of the function that frees it is vacant. */
void watch_buffer(buffer *b, void *memory, size_t bytes, bool forced, const char *objection) {
    word *frees = (word *)b;
    mapping *added = !*frees && is_mapped_file(memory, bytes) ? malloc(sizeof *added) : NULL;
    if (!added) return;
    *frees = (word)forget_buffer;
    lock(&locked);
    *added = (mapping){mappings, b, forced, objection, .uncopied = bytes};
    mappings = added;
    unlock(&locked);
}

/* ---- Deciding ---- */

/* Copies cannot be reclaimed as a file's pages can, so they leave room for all that a program has
 * yet to touch. If the files do not fit, their experts need the page cache, and the matrices that
 * every token reads get only a quarter of the memory. */
static bool fits(const tensor *weight, size_t bytes) {
    enum { LEAST_RESERVE = 256 << 20 };
    size_t memory = available_memory(), uncopied = 0, promised = bytes;
    for (const mapping *m = mappings; m; m = m->next)
        memory += m->resident, uncopied += m->uncopied, promised += m->promised;
    memory -= least(memory, LEAST_RESERVE + memory / 8);
    return promised + uncopied <= memory + ggml.nbytes(weight) ||
           (weight->ne[2] == 1 && promised <= memory / 4);
}

static swiglu_linear_desc packing_of(const matrices *m, size_t index, size_t piece) {
    return (swiglu_linear_desc){.d_in = m->weight->ne[0],
                                .d_out = rows_in_piece(m, piece),
                                .weight = matrix_at(m, index, piece),
                                .pack = true,
                                .threads = 1};
}

static void decide(copy *c, const matrices *m) {
    enum { SOME_PAGES = 128 << 10 };
    static const char *last_told;
    const tensor *w = m->weight;
    const swiglu_linear_desc first = packing_of(m, 0, 0);
    const size_t count = w->ne[2] * w->ne[3] * pieces_of(m);
    if (swiglu_linear_bytes(&first, &c->room) != SWIGLU_OK) return;
    const char *objection = c->home->objection;
    if (!objection && !c->home->forced) {
        if (!fits(w, count * c->room))
            objection = "copies of them all would not fit in memory";
        else if (!drop_pages(w->data, least(ggml.nbytes(w), SOME_PAGES)))
            objection = "they are locked in memory";
    }
    if (objection) {
        if (objection != last_told) fprintf(stderr, "swiglu: borrows weights, as %s\n", objection);
        last_told = objection;
        return;
    }
    c->count = count;
    c->home->promised += count * c->room;
    c->home->uncopied -= least(c->home->uncopied, ggml.nbytes(w));
}

static const void *data_of(const tensor *t) { return t ? t->data : NULL; }

/* Adds one if there is none. Null if the weight is not in a mapped file. */
static copy *find_copy(const matrices *m, bool may_pack) {
    mapping *home = *link_to(root_of(m->weight)->buffer);
    if (!home) return NULL;
    copy **bucket = &home->copies[(uintptr_t)m->weight->data % BUCKETS], *c = *bucket;
    while (c && c->weight.data != m->weight->data) c = c->next;
    if (c || !(c = malloc(sizeof *c))) return c;
    *c = (copy){*bucket,          home,
                *m->weight,       data_of(m->scale),
                data_of(m->bias), .piece_rows = m->piece_rows};
    if (may_pack) decide(c, m);
    return *bucket = c;
}

void never_pack(const tensor *weight) {
    lock(&locked);
    find_copy(&(matrices){.weight = weight}, false);
    unlock(&locked);
}

void choose_copy(matrices *m, bool any_pieces) {
    const tensor *w = m->weight, *root = root_of(w);
    /* A scale or a bias in another buffer might change. */
    if (!ggml.is_contiguous(w) || ggml.nbytes(w) != ggml.nbytes(root) ||
        (m->scale && root_of(m->scale)->buffer != root->buffer) ||
        (m->bias && root_of(m->bias)->buffer != root->buffer))
        return;
    lock(&locked);
    copy *c = find_copy(m, true);
    unlock(&locked);
    if (!c || !c->count || c->weight.type != w->type ||
        memcmp(c->weight.ne, w->ne, sizeof w->ne) != 0 || c->scale != data_of(m->scale) ||
        c->bias != data_of(m->bias) || (c->piece_rows != m->piece_rows && !any_pieces))
        return;
    m->copy = c;
    m->piece_rows = c->piece_rows;
}

/* ---- Packing ---- */

swiglu_matrix matrix_at(const matrices *m, size_t index, size_t piece) {
    if (m->copy && m->copy->pieces)
        return (swiglu_matrix){.packed = m->copy->pieces[index * pieces_of(m) + piece]};
    const tensor *w = m->weight;
    const size_t row = piece * m->piece_rows;
    return (swiglu_matrix){.data = (char *)w->data + index / w->ne[2] * w->nb[3] +
                                   index % w->ne[2] * w->nb[2] + row * w->nb[1],
                           .type = (swiglu_type)w->type,
                           .row_stride_bytes = w->ne[1] > 1 ? w->nb[1] : 0,
                           .bias = m->bias ? (float *)m->bias->data + index * w->ne[1] + row : NULL,
                           .scale = m->scale ? ((float *)m->scale->data)[index] : 0};
}

/* Compressed pieces take less than their room, so each share's lie end to end: a gap smaller than a
 * huge page would stay resident. */
typedef struct packing {
    const matrices *m;
    crew *crew; /* for a single share */
    size_t shares;
    char *memory, *end; /* `end` follows the last piece */
    swiglu_linear **pieces;
    atomic_bool failed;
} packing;

static void pack_share(void *argument, size_t share) {
    packing *job = argument;
    const copy *c = job->m->copy;
    const size_t first = c->count * share / job->shares, each = pieces_of(job->m);
    char *next = job->memory + first * c->room;
    for (size_t i = first, used; i < c->count * (share + 1) / job->shares; i++, next += used) {
        swiglu_linear_desc desc = packing_of(job->m, i / each, i % each);
        desc.memory = next, desc.memory_bytes = c->room;
        if (job->shares == 1)
            desc.threads = job->crew->threads, desc.parallel_for = run_round, desc.pool = job->crew;
        if (swiglu_linear_create(&desc, &job->pieces[i]) != SWIGLU_OK ||
            swiglu_linear_used_bytes(job->pieces[i], &used) != SWIGLU_OK) {
            job->failed = true;
            break;
        }
        drop_pages(desc.weight.data, desc.d_out * c->weight.nb[1]);
    }
    if (share + 1 == job->shares) job->end = next;
}

static slab *slab_with_room(mapping *home, size_t bytes) {
    if (home->slabs && home->slabs->bytes - home->slabs->used >= bytes) return home->slabs;
    bytes = sizeof(slab) + (bytes > SLAB_BYTES ? bytes : SLAB_BYTES);
    slab *added = map_pages(bytes);
    if (!added) return NULL;
    *added = (slab){home->slabs, bytes, sizeof(slab)};
    return home->slabs = added;
}

static void pack(const matrices *m, crew *team) {
    copy *c = m->copy;
    slab *space = slab_with_room(c->home, c->count * c->room);
    if (!space) return;
    /* Threads that shared a small expert would all wait for the same new huge page. */
    const size_t threads = (size_t)team->threads;
    packing job = {m, team, m->weight->ne[2] >= threads ? threads : 1, (char *)space + space->used,
                   .pieces = calloc(c->count, sizeof(swiglu_linear *))};
    if (!job.pieces) return;
    if (job.shares == 1)
        pack_share(&job, 0);
    else
        run_round(team, job.shares, pack_share, &job);
    if (job.failed) {
        free(job.pieces);
        return;
    }
    drop_pages(m->weight->data, ggml.nbytes(m->weight));
    space->used += (size_t)(job.end - job.memory);
    c->home->resident += c->count * c->room;
    c->pieces = job.pieces;
}

void finish_copy(const matrices *m, crew *c) {
    if (!m->copy || m->copy->finished) return;
    lock(&locked);
    if (!m->copy->finished) pack(m, c);
    m->copy->finished = true;
    unlock(&locked);
}
