#include "nans.h"

#include <stdlib.h>

#include "lock.h"
#include "say.h"

/* Such a value's exponent is all ones, so adding one to it carries into the sign's place. */
static bool has_bad_value(const float *values, size_t count) {
    typedef uint32_t four_words __attribute__((vector_size(16)));
    four_words carries = {0};
    for (size_t i = 0; i < count; i += 4) {
        four_words bits = {0};
        if (i + 4 <= count)
            memcpy(&bits, values + i, sizeof bits);
        else
            memcpy(&bits, values + i, (count - i) * sizeof *values);
        carries |= (bits & 0x7F800000) + 0x00800000;
    }
    return (carries[0] | carries[1] | carries[2] | carries[3]) >> 31;
}

typedef struct search {
    const tensor *result;
    atomic_bool has_found;
} search;

static void search_row(void *argument, size_t row) {
    search *job = argument;
    const size_t width = job->result->ne[0];
    if (has_bad_value((const float *)job->result->data + row * width, width)) job->has_found = true;
}

bool has_bad_input(const step *s, const tensor *x) {
    for (size_t row = 0; s->term_count && row < rows_of(x); row++)
        if (has_bad_value((const float *)row_at(x, x, row), x->ne[0])) return true;
    return false;
}

/* Where every token meets every weight, the first token shows all. */
bool has_bad_result(const step *s) {
    const bool is_shared = s->kind == FFN_STEP || s->kind == PRODUCTS_STEP;
    for (size_t i = 1; s->kind == PRODUCTS_STEP && i < s->term_count; i++)
        if (has_bad_value(s->terms[i].result->data, s->terms[i].result->ne[0])) return true;
    search job = {.result = s->result};
    if (s->term_count && is_weight(s->terms->matrices.weight))
        for_each_row(crew_of(s), is_shared ? 1 : rows_of(s->result), s->result->nb[1], search_row,
                     &job);
    return job.has_found;
}

/* Each context of a model finds the same rows. */
static bool is_first_mention(const void *row) {
    static atomic_bool locked;
    static map named;
    lock(&locked);
    const bool is_new = !map_get(&named, (uintptr_t)row) && map_put(&named, (uintptr_t)row, &named);
    unlock(&locked);
    return is_new;
}

static void search_weight(const tensor *w) {
    float *values = malloc(w->ne[0] * sizeof *values);
    for (size_t row = 0; values && row < rows_of(w); row++) {
        const swiglu_matrix view = {.data = row_at(w, w, row), .type = (swiglu_type)w->type};
        if (swiglu_decode(&view, 1, w->ne[0], values) != SWIGLU_OK ||
            !has_bad_value(values, w->ne[0]))
            continue;
        if (is_first_mention(view.data))
            say("swiglu: the weight \"%s\" has NaN or infinity in row %llu, which spoils the "
                "results",
                ggml.get_name(root_of(w)), (unsigned long long)row);
        break;
    }
    free(values);
}

void name_bad_weights(const step *s, map *searched) {
    for (size_t i = 0; i < s->term_count; i++) {
        const tensor *w = s->terms[i].matrices.weight;
        const uintptr_t key = (uintptr_t)w->data;
        if (is_weight(w) && !map_get(searched, key) && map_put(searched, key, searched))
            search_weight(w);
    }
}
