/* EXPERTS_STEP: a whole mixture, the experts' FFNs without their sum, or one product of theirs. All
 * run on swiglu_experts_run. A slot is one choice of one token. */
#include "kinds.h"

enum { NO_EXPERT = -1 };

static const tensor *choices_of(const step *s) { return s->terms->product->src[2]; }

/* ---- Reading ---- */

bool read_expert_product(reading *r, const tensor *node, step *s) {
    if (!read_term(r, node, &s->terms[UP]) || !choices_of(s)) return false;
    s->term_count = 1;
    s->config = (swiglu_config){
        .d_model = input_of(s)->ne[0], .d_hidden = node->ne[0], .form = SWIGLU_PROJECTION};
    return true;
}

bool read_expert_ffns(reading *r, const tensor *node, step *s) {
    return read_any_ffn(r, node, s) && choices_of(s);
}

/* Whether a node views the given one of each token's choices. */
static bool views_place(const tensor *view, const tensor *all, size_t place) {
    return is(view, OP_VIEW) && view->src[0] == all &&
           view->data == (char *)all->data + place * all->nb[1] && view->ne[0] == all->ne[0] &&
           view->ne[1] == all->ne[2] && rows_of(view) == all->ne[2] && view->nb[1] == all->nb[2];
}

/* llama.cpp multiplies the experts' results by their shares, views each place in a token's choices,
 * and adds the views in order. A single view is copied. */
bool read_mixture(reading *r, const tensor *sum, step *s) {
    const tensor *last = is(sum, OP_ADD) ? sum->src[1] : is(sum, OP_CONT) ? sum->src[0] : NULL;
    if (!last || !is(last, OP_VIEW) || !is(last->src[0], OP_MUL)) return false;
    const tensor *all = last->src[0], *shares = all->src[1];
    const size_t places = all->ne[1], tokens = all->ne[2];
    if (places > MOST_CHOSEN || is(sum, OP_CONT) != (places == 1) || sum->view_src) return false;
    if (places == 1) sum = follow(r, sum, 0);
    for (size_t place = places; place--;) {
        if (place && !is(sum, OP_ADD)) return false;
        const tensor *view = place ? follow(r, sum, 1) : sum;
        if (!views_place(view, all, place)) return false;
        follow(r, view, 0);
        if (place) sum = follow(r, sum, 0);
    }
    s->shares = shares;
    return is_dense_f32(shares) && shares->ne[0] == 1 && shares->ne[1] == places &&
           shares->ne[2] == tokens && read_expert_ffns(r, follow(r, all, 0), s) &&
           !is_inner(r, shares) && input_of(s)->ne[1] == 1 &&
           (tokens == 1 || input_of(s)->nb[2] >= all->nb[1]);
}

/* ---- Running ---- */

/* The choices and shares are copied, as the result may lie over them. */
typedef struct routes {
    size_t experts, slots;
    swiglu_layer **layers; /* [experts], but null for those that nobody chose */
    size_t *starts;        /* [experts + 2], for sorting */
    size_t *order;         /* [slots]: the slot of each entry of the next two */
    int32_t *chosen;
    float *shares;
} routes;

static int32_t expert_in(const tensor *choices, size_t slot) {
    return *(int32_t *)((char *)choices->data + slot / choices->ne[0] * choices->nb[1] +
                        slot % choices->ne[0] * choices->nb[0]);
}

static bool lay_out_routes(const step *s, routes *all) {
    *all =
        (routes){.experts = s->terms->matrices.weight->ne[2], .slots = rows_of(s->terms->product)};
    const size_t words = 2 * all->experts + 2 + all->slots;
    if (!reserve(&s->resources->routes,
                 words * sizeof(size_t) + all->slots * (sizeof(int32_t) + sizeof(float))))
        return false;
    all->layers = s->resources->routes.memory;
    all->starts = (size_t *)(all->layers + all->experts);
    all->order = all->starts + all->experts + 2;
    all->chosen = (int32_t *)(all->order + all->slots);
    all->shares = (float *)(all->chosen + all->slots);
    for (size_t i = 0; i < all->experts; i++) all->layers[i] = NULL;
    return true;
}

static bool make_chosen_layers(const step *s, const routes *all) {
    for (size_t slot = 0; slot < all->slots; slot++) {
        const long chosen = expert_in(choices_of(s), slot);
        if (chosen < NO_EXPERT || chosen >= (long)all->experts) {
            log_line(LOG_ERROR, "a token chooses expert %ld, but there are %zu", chosen,
                     all->experts);
            return false;
        }
        const size_t expert =
            chosen == NO_EXPERT ? 0 : (size_t)chosen; /* one must give the sizes */
        if (!all->layers[expert] && !make_layer(s, expert, &all->layers[expert])) return false;
    }
    return true;
}

/* Runs the batch on the entries from `first` on. */
static bool mix(const step *s, const routes *all, size_t first, size_t per_token,
                swiglu_batch batch) {
    const swiglu_experts mixture = {.layers = all->layers,
                                    .count = all->experts,
                                    .per_token = per_token,
                                    .chosen = all->chosen + first,
                                    .weights = all->shares + first};
    batch.mixed_precision = mixes_precision(s);
    size_t bytes;
    return ok(swiglu_experts_workspace_bytes(&mixture, &batch, &bytes)) &&
           give_workspace(s->resources->workspaces, &batch, bytes) &&
           ok(swiglu_experts_run(&mixture, &batch));
}

static bool run_with_sum(const step *s, const tensor *x, const routes *all) {
    const size_t per_token = choices_of(s)->ne[0];
    for (size_t slot = 0; slot < all->slots; slot++)
        all->chosen[slot] = expert_in(choices_of(s), slot);
    memcpy(all->shares, s->shares->data, all->slots * sizeof(float));
    return mix(s, all, 0, per_token,
               (swiglu_batch){.tokens = all->slots / per_token,
                              .x = x->data,
                              .y = s->result->data,
                              .x_stride = x->ne[2] > 1 ? x->nb[2] / sizeof(float) : 0,
                              ON_CREW(crew_of(s))});
}

/* In their own order, or by a counting sort that puts those without an expert first. */
static void list_slots(const tensor *choices, const routes *all, bool by_expert) {
    memset(all->starts, 0, (all->experts + 2) * sizeof *all->starts);
    for (size_t slot = 0; slot < all->slots; slot++) all->starts[expert_in(choices, slot) + 2]++;
    for (size_t i = 0; i <= all->experts; i++) all->starts[i + 1] += all->starts[i];
    for (size_t slot = 0; slot < all->slots; slot++) {
        const int32_t expert = expert_in(choices, slot);
        const size_t entry = by_expert ? all->starts[expert + 1]++ : slot;
        all->order[entry] = slot;
        all->chosen[entry] = expert;
        all->shares[entry] = 1;
    }
}

/* Dense rows of ours, for some of the listed slots. */
typedef struct gathering {
    const tensor *x, *y;
    const size_t *slots;
    float *in, *out;
} gathering;

static void gather_row(void *argument, size_t row) {
    const gathering *job = argument;
    const size_t width = job->x->ne[0];
    memcpy(job->in + row * width, row_at(job->x, job->y, job->slots[row]), width * sizeof(float));
}

static void scatter_row(void *argument, size_t row) {
    const gathering *job = argument;
    const size_t width = job->y->ne[0];
    memcpy(row_at(job->y, job->y, job->slots[row]), job->out + row * width, width * sizeof(float));
}

/* Each slot counts as a token that has one expert. The library reads the weights again for each
 * so many tokens, so in a longer batch those of one expert are brought together. */
static bool run_without_sum(const step *s, const tensor *x, const routes *all) {
    enum { SLOTS_AT_ONCE = 512 };
    const tensor *y = s->result;
    const size_t most = least(all->slots, SLOTS_AT_ONCE);
    if (!reserve(&s->resources->rows, most * (x->ne[0] + y->ne[0]) * sizeof(float))) return false;
    gathering job = {.x = x, .y = y, .in = s->resources->rows.memory};
    job.out = job.in + most * x->ne[0];
    list_slots(choices_of(s), all, all->slots > most);
    if (all->slots == most) job.out = y->data;
    for (size_t first = 0; first < all->slots; first += most) {
        const size_t count = least(most, all->slots - first);
        job.slots = all->order + first;
        for_each_row(crew_of(s), count, x->ne[0] * sizeof(float), gather_row, &job);
        if (!mix(s, all, first, 1,
                 (swiglu_batch){.tokens = count, .x = job.in, .y = job.out, ON_CREW(crew_of(s))}))
            return false;
        if (job.out != y->data) for_each_row(crew_of(s), count, y->nb[1], scatter_row, &job);
    }
    return true;
}

bool run_experts(const step *s, const tensor *x) {
    routes all;
    if (!lay_out_routes(s, &all)) return false;
    const bool ran = make_chosen_layers(s, &all) &&
                     (s->shares ? run_with_sum(s, x, &all) : run_without_sum(s, x, &all));
    for (size_t i = 0; i < all.experts; i++) swiglu_layer_destroy(all.layers[i]);
    return ran;
}
