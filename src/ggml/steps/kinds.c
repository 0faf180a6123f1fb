#include "kinds.h"

#include "models.h"
#include "nans.h"

enum { MOST_READERS = 3 };

static const struct {
    step_reader *readers[MOST_READERS]; /* the largest form first */
    step_function *run;
} kinds[STEP_KINDS] = {
    [EXPERTS_STEP] = {.readers = {read_mixture, read_expert_ffns, read_expert_product},
                      .run = run_experts},
    [FFN_STEP] = {.readers = {read_dense_ffn}, .run = run_ffn},
    [PRODUCTS_STEP] = {.readers = {read_product}, .run = run_products},
    [HEADS_STEP] = {.readers = {read_heads}, .run = run_heads},
    [ATTENTION_STEP] = {.readers = {read_attention}, .run = run_attention},
};

bool find_step(const graph *g, int last, step *found) {
    const tensor *node = g->nodes[last];
    if (!has_work(node) || is(node, OP_OTHER)) return false;
    found->last = last;
    found->result = node;
    found->is_spoilt = false;
    atomic_init(&found->has_coordinator, false);
    atomic_init(&found->is_over, false);
    reading r;
    for (found->kind = 0; found->kind < STEP_KINDS; found->kind++)
        for (size_t i = 0; i < MOST_READERS && kinds[found->kind].readers[i]; i++) {
            r.edges = r.count = 0;
            found->term_count = 0;
            found->shares = NULL;
            if (kinds[found->kind].readers[i](&r, node, found) && is_closed(&r, g, found))
                return true;
        }
    return false;
}

/* ggml takes x to be dead after the first products, and may have put the result over it. The
 * library allows that only if each token's result is exactly its input. */
static bool needs_staging(const step *s, const tensor *x) {
    const bool is_in_place =
        (s->kind == FFN_STEP || s->shares) && x->data == s->result->data && ggml.is_contiguous(x);
    return !is_in_place && overlap(x, s->result);
}

static bool coordinate(step *s) {
    for (size_t i = 0; i < s->term_count; i++) find_copy(&s->terms[i].matrices, crew_of(s));
    tensor x = *input_of(s);
    if (needs_staging(s, &x) && !stage(s, &x)) return false;
    const bool inherits_spoiling = s->resources->has_spoilt_step && has_bad_input(s, &x);
    if (!kinds[s->kind].run(s, &x)) return false;
    s->is_spoilt = !inherits_spoiling && has_bad_result(s);
    s->resources->has_spoilt_step |= s->is_spoilt;
    return true;
}

/* ggml gives a node no way to fail, so a failure is kept for the end of the graph. */
void run_step(tensor *node, int thread, int threads, void *unused) {
    (void)unused;
    step *s = (step *)node;
    crew *team = crew_of(s);
    if (atomic_exchange(&s->has_coordinator, true)) {
        serve(team, (size_t)thread, &s->is_over);
        return;
    }
    team->coordinator = thread;
    team->threads = threads < SWIGLU_MAX_THREADS ? threads : SWIGLU_MAX_THREADS;
    if (!s->resources->failed && !coordinate(s)) s->resources->failed = true;
    s->is_over = true;
}
