#include "models.h"

#include <stdlib.h>

#include "lock.h"
#include "map.h"
#include "settings.h"

typedef struct model {
    size_t users, mapped_buffers; /* its buffers are users, and so is the thread that loads it */
    bool has_buffers;
    map asked, claimed; /* sets of fingerprints */
    size_t asked_bytes, claimed_bytes;
    enum { FIT_UNKNOWN, FITS, DOES_NOT_FIT } fit;
    store store;
} model;

typedef struct model_buffer {
    model *model;
    bool is_mapped;
    void (*free)(buffer *); /* ggml's own, if it has one */
    map copies;             /* by the weights' addresses */
} model_buffer;

static atomic_bool locked;
static map buffers;
static _Thread_local model *loading;

/* A loader asks about another tensor than it later fills, so we know a weight by its traits. */
static uint64_t fingerprint(const tensor *weight) {
    const uint64_t prime = 0x100000001B3;
    uint64_t hash = weight->type;
    for (int i = 0; i < 4; i++) hash = (hash ^ weight->ne[i]) * prime;
    for (const char *c = ggml.get_name(weight); *c; c++) hash = (hash ^ (uint8_t)*c) * prime;
    return hash;
}

/* ---- Loading ---- */

static void leave(model *m) {
    if (--m->users) return;
    map_clear(&m->asked, NULL);
    map_clear(&m->claimed, NULL);
    free(m);
}

void note_end_of_loading(void) {
    lock(&locked);
    if (loading) leave(loading);
    loading = NULL;
    unlock(&locked);
}

static bool start_loading(void) {
    if (!loading && (loading = calloc(1, sizeof *loading))) loading->users = 1;
    return loading != NULL;
}

/* Gives the bytes that the set has gained. */
static size_t add_once(map *set, const tensor *weight) {
    const uint64_t key = fingerprint(weight);
    return !map_get(set, key) && map_put(set, key, set) ? ggml.nbytes(weight) : 0;
}

void note_weight(const tensor *weight, bool is_claimed) {
    if (loading && loading->has_buffers) note_end_of_loading();
    if (!start_loading()) return;
    loading->asked_bytes += add_once(&loading->asked, weight);
    if (is_claimed) loading->claimed_bytes += add_once(&loading->claimed, weight);
}

static void forget_buffer(buffer *b) {
    lock(&locked);
    model_buffer *gone = map_remove(&buffers, (uintptr_t)b);
    map_clear(&gone->copies, free);
    if (gone->is_mapped && --gone->model->mapped_buffers == 0) empty_store(&gone->model->store);
    leave(gone->model);
    unlock(&locked);
    if (gone->free) gone->free(b);
    free(gone);
}

void note_buffer(buffer *b, bool is_mapped) {
    if (is_mapped ? !start_loading() : !loading) return;
    model_buffer *added = calloc(1, sizeof *added);
    lock(&locked);
    if (added && map_put(&buffers, (uintptr_t)b, added)) {
        added->model = loading;
        added->is_mapped = is_mapped;
        loading->users++;
        loading->mapped_buffers += is_mapped;
        loading->has_buffers = true;
        WRAP(b, WORD_THAT_FREES_A_BUFFER, forget_buffer, added->free);
    } else {
        free(added);
    }
    unlock(&locked);
}

/* ---- Running ---- */

static model_buffer *home_of(const tensor *weight) {
    return map_get(&buffers, (uintptr_t)root_of(weight)->buffer);
}

static bool has_claim(const model_buffer *home, const tensor *weight) {
    return home && map_get(&home->model->claimed, fingerprint(root_of(weight)));
}

bool is_claimed(const tensor *weight) {
    lock(&locked);
    const bool answer = has_claim(home_of(weight), weight);
    unlock(&locked);
    return answer;
}

/* Copies cannot be reclaimed as a file's pages can, so they leave room for all that a program has
 * yet to touch. Only weights that are multiplied count: few of a table's rows are ever read. */
static bool fits(model *m) {
    enum { LEAST_RESERVE = 256 << 20 };
    if (m->fit == FIT_UNKNOWN) {
        const size_t memory = available_memory();
        m->fit = m->asked_bytes + LEAST_RESERVE + memory / 8 <= memory ? FITS : DOES_NOT_FIT;
    }
    return m->fit == FITS;
}

static const char *find_objection(const model_buffer *home, const tensor *weight) {
    if (settings.pack == PACK_NOTHING) return "SWIGLU_GGML_PACK is 0";
    if (!home || !home->is_mapped) return "they are not mapped from a file";
    if (settings.pack != PACK_EVERYTHING) {
        if (!has_claim(home, weight)) return "ggml would not have copied them";
        if (!fits(home->model)) return "the model would not fit in memory";
    }
    if (!ggml.is_contiguous(weight) || ggml.nbytes(weight) != ggml.nbytes(root_of(weight)))
        return "they are parts of larger tensors";
    return NULL;
}

const char *why_borrowed(const tensor *weight) {
    lock(&locked);
    model_buffer *home = home_of(weight);
    const char *objection = find_objection(home, weight);
    if (!objection && home->model->store.has_failed &&
        !map_get(&home->copies, (uintptr_t)weight->data))
        objection = "memory for their copies was refused";
    unlock(&locked);
    return objection;
}

void find_copy(matrices *m, crew *c) {
    const uintptr_t key = (uintptr_t)m->weight->data;
    lock(&locked);
    model_buffer *home = home_of(m->weight);
    copy *found = home ? map_get(&home->copies, key) : NULL;
    if (!found && !find_objection(home, m->weight)) {
        model *owner = home->model;
        owner->store.expected =
            settings.pack == PACK_EVERYTHING ? owner->asked_bytes : owner->claimed_bytes;
        found = make_copy(m, &owner->store, c);
        if (found && !map_put(&home->copies, key, found)) {
            free(found);
            found = NULL;
        }
    }
    unlock(&locked);
    m->copy = found && copy_serves(found, m) ? found : NULL;
}
