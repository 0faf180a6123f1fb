/* swiglu-train: trains the same small language model with different activations, and compares. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "../must.h"
#include "adamw.h"
#include "options.h"
#include "text.h"

enum { EVALUATIONS = 10, HELD_OUT_WINDOWS = 32768 };

typedef struct outcome {
    size_t parameters;
    double held_out_loss[EVALUATIONS]; /* 0 where the run did not get to it */
    double hidden_max, seconds;
    size_t alarm_step, failed_step; /* 0 for none */
} outcome;

typedef struct run {
    const options *options;
    const text *corpus;
    const char *name;
    FILE *csv; /* optional */
    model *net;
    window *windows;
    outcome outcome;
} run;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Steps count from 1. */
static double learning_rate_at(const options *o, size_t step) {
    if (step <= o->warmup) return o->learning_rate * (double)step / (double)o->warmup;
    const double progress = (double)(step - o->warmup - 1) / (double)(o->steps - o->warmup);
    return o->learning_rate * (1 + cos(M_PI * progress)) / 2;
}

static size_t evaluation_count(const options *o) {
    return o->steps < EVALUATIONS ? o->steps : EVALUATIONS;
}

static size_t evaluation_step(const options *o, size_t index) {
    return (size_t)((uint64_t)o->steps * (index + 1) / evaluation_count(o));
}

static double held_out_loss(const run *r) {
    const size_t tokens = r->options->tokens, available = r->corpus->held_out_length - CONTEXT;
    const size_t wanted = available < HELD_OUT_WINDOWS ? available : HELD_OUT_WINDOWS;
    const size_t batches = (wanted + tokens - 1) / tokens;
    double sum = 0;
    for (size_t i = 0; i < batches; i++) {
        text_held_out(r->corpus, i * tokens, tokens, batches * tokens, r->windows);
        sum += model_forward(r->net, r->windows);
    }
    return sum / (double)batches;
}

/* Gives the largest hidden magnitude of the last forward, and sounds the alarm once. */
static double watch_monitors(run *r, size_t step, double loss) {
    double largest = 0;
    for (size_t i = 0; i < r->net->block_count; i++) {
        const swiglu_magnitudes *hidden = &r->net->blocks[i].monitor.hidden;
        largest = fmax(largest, hidden->non_finite ? INFINITY : hidden->max);
        if (largest <= r->options->alarm || r->outcome.alarm_step) continue;
        r->outcome.alarm_step = step;
        fprintf(stderr,
                "%s: alarm at step %zu, loss %.4g: block %zu has a hidden value of %.4g (mean "
                "%.4g). Try a lower --learning-rate.\n",
                r->name, step, loss, i + 1, largest, hidden->mean);
    }
    r->outcome.hidden_max = fmax(r->outcome.hidden_max, largest);
    return largest;
}

static void take_steps(run *r, adamw *optimizer) {
    const options *o = r->options;
    const double start = now();
    uint64_t random = o->seed;
    for (size_t step = 1, evaluations = 0; step <= o->steps && !r->outcome.failed_step; step++) {
        text_sample(r->corpus, &random, o->tokens, r->windows);
        const double loss = model_forward(r->net, r->windows);
        const double hidden_max = watch_monitors(r, step, loss);
        model_backward(r->net, r->windows);
        const double rate = learning_rate_at(o, step);
        const double norm = adamw_step(optimizer, r->net, rate, o->clip);
        r->outcome.seconds = now() - start;

        /* A name holds only known words and commas, so quotes are enough. */
        if (r->csv)
            fprintf(r->csv, "\"%s\",%zu,%.9g,%.9g,%.9g,%.9g,", r->name, step, rate, loss, norm,
                    hidden_max);
        double held_out = 0;
        if (step == evaluation_step(o, evaluations)) {
            held_out = r->outcome.held_out_loss[evaluations++] = held_out_loss(r);
            if (r->csv) fprintf(r->csv, "%.9g", held_out);
            fprintf(stderr,
                    "%s: step %zu of %zu, loss %.3f, held out %.3f, hidden max %.3g, %.0f s\n",
                    r->name, step, o->steps, loss, held_out, hidden_max, r->outcome.seconds);
        }
        if (r->csv && (fputc('\n', r->csv) == EOF || ferror(r->csv)))
            die("cannot write all of %s: %s", o->csv_path, strerror(errno));
        if (!isfinite(loss + norm + held_out)) r->outcome.failed_step = step;
    }
}

static outcome train(const options *o, size_t index, const text *corpus, FILE *csv,
                     swiglu_pool *pool) {
    run r = {.options = o, .corpus = corpus, .name = o->names[index], .csv = csv};
    const swiglu_batch shared = {.tokens = o->tokens,
                                 .parallel_for = swiglu_pool_run,
                                 .pool = pool,
                                 .mixed_precision = o->mixed_precision};
    r.net = model_create(&o->plans[index], shared, o->seed);
    r.windows = must_allocate(o->tokens, sizeof *r.windows);
    r.outcome.parameters = r.net->parameters;
    adamw optimizer = adamw_create(r.net);
    take_steps(&r, &optimizer);
    adamw_destroy(&optimizer);
    free(r.windows);
    model_destroy(r.net);
    return r.outcome;
}

static int column_width(const char *name) { return strlen(name) > 9 ? (int)strlen(name) : 9; }

/* Shows 0 as a dash. */
static void print_cell(const char *name, const char *format, double value) {
    char cell[32] = "-";
    if (value != 0) snprintf(cell, sizeof cell, format, value);
    printf("  %*s", column_width(name), cell);
}

static void print_table(const options *o, const outcome *outcomes) {
    const size_t models = o->model_count;
    printf("\nHeld-out loss, in nats per byte\n%10s", "step");
    for (size_t m = 0; m < models; m++) printf("  %*s", column_width(o->names[m]), o->names[m]);
    for (size_t e = 0; e < evaluation_count(o); e++) {
        printf("\n%10zu", evaluation_step(o, e));
        for (size_t m = 0; m < models; m++)
            print_cell(o->names[m], "%.4f", outcomes[m].held_out_loss[e]);
    }
    printf("\n\nparameters");
    for (size_t m = 0; m < models; m++)
        print_cell(o->names[m], "%.0f", (double)outcomes[m].parameters);
    printf("\nhidden max");
    for (size_t m = 0; m < models; m++) print_cell(o->names[m], "%.4g", outcomes[m].hidden_max);
    printf("\nalarm step");
    for (size_t m = 0; m < models; m++)
        print_cell(o->names[m], "%.0f", (double)outcomes[m].alarm_step);
    printf("\n   seconds");
    for (size_t m = 0; m < models; m++) print_cell(o->names[m], "%.1f", outcomes[m].seconds);
    printf("\n");
}

static FILE *open_csv(const options *o) {
    struct stat from, to;
    if (stat(o->text_path, &from) == 0 && stat(o->csv_path, &to) == 0 && from.st_dev == to.st_dev &&
        from.st_ino == to.st_ino)
        die("--csv would overwrite the text, %s", o->text_path);
    FILE *csv = fopen(o->csv_path, "w");
    if (!csv) die("cannot write %s: %s", o->csv_path, strerror(errno));
    setvbuf(csv, NULL, _IOLBF, BUFSIZ); /* so that an interrupted run leaves whole rows */
    fputs("activation,step,learning_rate,loss,gradient_norm,hidden_max,held_out_loss\n", csv);
    if (ferror(csv)) die("cannot write %s: %s", o->csv_path, strerror(errno));
    return csv;
}

int main(int argc, char **argv) {
    options o;
    parse_options(argc, argv, &o);
    const text corpus = text_read(o.text_path);
    FILE *csv = o.csv_path ? open_csv(&o) : NULL;
    const double passes = (double)o.steps * (double)o.tokens / (double)corpus.training_length;
    fprintf(stderr,
            "%zu-block models on %s; %.3g passes over %zu bytes, with %zu more held out%s\n",
            o.plans[0].block_count, swiglu_isa(), passes, corpus.training_length,
            corpus.held_out_length,
            passes > 4 ? ". Expect so short a text to be learned by heart" : "");

    swiglu_pool *pool = NULL;
    must(swiglu_pool_create(o.threads, &pool));
    outcome outcomes[MAX_MODELS];
    int status = EXIT_SUCCESS;
    for (size_t m = 0; m < o.model_count; m++) {
        outcomes[m] = train(&o, m, &corpus, csv, pool);
        if (!outcomes[m].failed_step) continue;
        fprintf(stderr, "%s: stopped at step %zu, as the loss or its gradient is not finite\n",
                o.names[m], outcomes[m].failed_step);
        status = EXIT_FAILURE;
    }
    print_table(&o, outcomes);
    swiglu_pool_destroy(pool);
    free(corpus.bytes);
    if (csv && (ferror(csv) || fclose(csv) != 0)) die("cannot write all of %s", o.csv_path);
    flush_output();
    return status;
}
