#include "report.h"

#include <stdio.h>
#include <stdlib.h>

#include "choices.h"
#include "lock.h"
#include "models.h"
#include "say.h"

static struct fate fate_of(const tensor *product) {
    const char *why = why_never_taken(product);
    if (why) return (struct fate){.what = "left to ggml", .why = why};
    why = why_borrowed(product->src[0]);
    if (!why) return (struct fate){.what = "packed"};
    if (is_sometimes_left(product))
        return (struct fate){.what = "borrowed for some batch sizes only",
                             .why = "ggml is faster at the others"};
    return (struct fate){.what = "borrowed", .why = why};
}

/* The same reason is always the same string. */
static void count_weight(report *r, const tensor *product) {
    struct fate found = fate_of(product), *own = r->fates;
    while (own->what && own->why != found.why) own++;
    found.bytes = own->bytes + ggml.nbytes(product->src[0]);
    *own = found;
}

/* A GPU or a callback cuts a model into many graphs. It is through when one ends in an output, or
 * when its weights come again. A batch without logits leaves the last weights idle. */
void add_to_report(report *r, const graph *g) {
    if (r->is_printed) return;
    bool has_new = false, has_old = false, has_idle = false;
    for (int i = 0; i < g->n_nodes; i++) {
        const tensor *node = g->nodes[i];
        if (!is_product(node) || !is_weight(node->src[0])) continue;
        const uintptr_t key = (uintptr_t)node->src[0]->data;
        if (!has_work(node)) {
            has_idle = true;
        } else if (map_get(&r->seen, key)) {
            has_old = true;
        } else if (map_put(&r->seen, key, r)) {
            has_new = true;
            count_weight(r, node);
        }
    }
    if (has_idle) return;
    if (has_new ? g->nodes[g->n_nodes - 1]->flags & FLAG_OUTPUT : has_old) finish_report(r);
}

static int larger_first(const void *a, const void *b) {
    const size_t left = ((const struct fate *)a)->bytes, right = ((const struct fate *)b)->bytes;
    return (left < right) - (left > right);
}

void finish_report(report *r) {
    enum { LINE = 1000 };
    static atomic_bool locked;
    static char last[LINE]; /* each context of a model would say the same */
    if (r->is_printed || !r->fates->what) return;
    r->is_printed = true;
    map_clear(&r->seen, NULL);
    qsort(r->fates, MOST_FATES, sizeof *r->fates, larger_first);
    char line[LINE] = "";
    for (const struct fate *f = r->fates; f->what; f++)
        snprintf(line + strlen(line), LINE - strlen(line), "%s%.1f MB %s%s%s",
                 f == r->fates ? "" : "; ", (double)divide_up(f->bytes, 100000) / 10, f->what,
                 f->why ? ", as " : "", f->why ? f->why : "");
    lock(&locked);
    if (strcmp(line, last) != 0) say("swiglu: weights: %s", line);
    memcpy(last, line, LINE);
    unlock(&locked);
}
