/* swiglu-generate: a whole inference engine on swiglu::infer, with greedy decoding.
 * load.c makes the layers and forward.c runs them; those two are the ones to read. */
#include "llama.h"
#include "options.h"
#include "refusal.h"
#include "stops.h"
#include "vocabulary.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PREFILL_BATCH = 512 };

typedef struct engine {
    options options;
    byte_span file;
    gguf_metadata metadata;
    tensor_table tensors;
    vocabulary words;
    uint8_t *marks; /* for each id */
    llama_model model;
    llama_state state;
    float *logits; /* with --logits, a row for each position; otherwise only the latest */
} engine;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

static bool load(engine *e) {
    const options *o = &e->options;
    if (!map_file(o->model, &e->file)) return false;
    return (gguf_parse(e->file, &e->metadata, &e->tensors) && tensor_table_sort(&e->tensors) &&
            llama_load(&e->metadata, &e->tensors, o->settings, &e->model) &&
            (o->print_ids || vocabulary_load(&e->metadata, &e->words))) ||
           REFUSE("%s: %s", o->model, last_refusal());
}

static bool prepare(engine *e) {
    const options *o = &e->options;
    const size_t positions = o->id_count + o->steps - 1; /* the last token is never run */
    for (size_t i = 0; i < o->id_count; i++)
        if (o->ids[i] >= e->model.vocabulary)
            return REFUSE("id %zu is outside the model's vocabulary of %zu", o->ids[i],
                          e->model.vocabulary);
    if (positions > e->model.context)
        return REFUSE("%zu ids and %zu steps do not fit the model's context of %zu", o->id_count,
                      o->steps, e->model.context);
    e->logits = allocate_or_refuse(o->logits ? positions : 1, e->model.vocabulary * sizeof(float));
    const size_t batch = o->id_count < PREFILL_BATCH ? o->id_count : PREFILL_BATCH;
    e->marks = mark_tokens(&e->metadata, e->model.vocabulary);
    return e->logits && e->marks && llama_state_create(&e->model, positions, batch, &e->state);
}

static float *logits_at(const engine *e, size_t position) {
    return e->logits + (e->options.logits ? position * e->model.vocabulary : 0);
}

static bool feed(engine *e, const size_t *ids, size_t count) {
    for (size_t done = 0; done < count; done += PREFILL_BATCH) {
        const size_t tokens = count - done < PREFILL_BATCH ? count - done : PREFILL_BATCH;
        if (!llama_forward(&e->model, &e->state, ids + done, tokens,
                           logits_at(e, e->state.position), e->options.logits ? tokens : 1))
            return false;
    }
    return true;
}

static bool choose_next(const engine *e, size_t *id) {
    const float *logits = logits_at(e, e->state.position - 1);
    float highest = -INFINITY;
    *id = 0;
    for (size_t i = 0; i < e->model.vocabulary; i++) {
        if (isnan(logits[i]))
            return REFUSE("the logits at position %zu hold NaN", e->state.position - 1);
        if (logits[i] <= highest || (e->marks[i] & TOKEN_IS_SUPPRESSED)) continue;
        highest = logits[i];
        *id = i;
    }
    return true;
}

static bool decode(engine *e) {
    const options *o = &e->options;
    for (size_t i = 0; !o->print_ids && i < o->id_count; i++)
        vocabulary_print(&e->words, o->ids[i]);
    for (size_t step = 1, id = 0;; step++) {
        if (!choose_next(e, &id)) return false;
        if (o->print_ids)
            printf("%s%zu", step > 1 ? " " : "", id);
        else
            vocabulary_print(&e->words, id);
        const bool last = step == o->steps || (!o->ignore_eos && (e->marks[id] & TOKEN_ENDS_TEXT));
        if (last) putchar('\n');
        if (fflush(stdout) != 0) return REFUSE("cannot write to standard output");
        if (last) return true;
        if (!feed(e, &id, 1)) return false;
    }
}

static void report_speed(const char *phase, size_t tokens, double elapsed) {
    if (tokens == 0) return;
    (void)fprintf(stderr, "%s: %zu token%s, %.1f tokens/s\n", phase, tokens, tokens > 1 ? "s" : "",
                  (double)tokens / elapsed);
}

static bool generate(engine *e) {
    const options *o = &e->options;
    const double start = seconds();
    if (!feed(e, o->ids, o->id_count)) return false;
    const double prefilled = seconds();
    if (!decode(e)) return false;
    report_speed("prefill", o->id_count, prefilled - start);
    report_speed("decode", e->state.position - o->id_count, seconds() - prefilled);
    return !o->logits || replace_file(o->logits, e->logits,
                                      e->state.position * e->model.vocabulary * sizeof(float));
}

int main(int argc, char **argv) {
    engine e = {0};
    const bool ok =
        parse_options(argc, argv, &e.options) && load(&e) && prepare(&e) && generate(&e);
    if (!ok) (void)fprintf(stderr, "swiglu-generate: %s\n", last_refusal());
    free(e.logits);
    free(e.marks);
    llama_state_free(&e.state);
    llama_free(&e.model);
    free(e.words.pieces);
    tensor_table_free(&e.tensors);
    gguf_metadata_free(&e.metadata);
    unmap_file(&e.file);
    free(e.options.ids);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
