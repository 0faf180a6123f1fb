/* swiglu-race: the llama.cpp back end against plain ggml, in one process. */
#include <getopt.h>
#include <ggml-cpu.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "layers.h"
#include "race.h"
#include "support.h"
#include "support/blocks.h"

static const char usage[] =
    "usage: swiglu-race MODULE [--type LIST] [--shape LIST] [--tokens LIST] [--threads N] "
    "[--seconds S]\n"
    "Prints ggml's time over the module's, for 1 to 64 tokens of every type and shape.\n"
    "A cell under 0.97 is marked ! and makes the exit status 3. One that is left to ggml is marked "
    "=.\n";

/* Shapes that fill a few megabytes stay in the caches. */
static const struct shape shapes[] = {
    {.name = "tiny", .form = PRODUCT, .columns = 256, .rows = 256, .count = 1, .megabytes = 1},
    {.name = "small", .form = PRODUCT, .columns = 1024, .rows = 512, .count = 1, .megabytes = 128},
    {.name = "large", .form = PRODUCT, .columns = 2048, .rows = 4096, .count = 1, .megabytes = 128},
    {.name = "heads", .form = HEADS, .columns = 256, .rows = 128, .count = 16, .megabytes = 4},
    {.name = "small-ffn", .form = FFN, .columns = 256, .rows = 768, .count = 1, .megabytes = 4},
    {.name = "ffn", .form = FFN, .columns = 1024, .rows = 2816, .count = 1, .megabytes = 128},
    {.name = "experts",
     .form = MIXTURE,
     .columns = 1024,
     .rows = 512,
     .count = 32,
     .megabytes = 128},
    {.name = "apart",
     .form = EXPERTS_APART,
     .columns = 1024,
     .rows = 512,
     .count = 32,
     .megabytes = 128},
    {.name = "crowded",
     .form = FFN,
     .columns = 1024,
     .rows = 1024,
     .count = 1,
     .megabytes = 64,
     .is_crowded = true}};

enum { GGML, MAPPED, UNMAPPED, SIDES, CROWDING = 4 };
enum { GGUF_TYPES = KNOWN_TYPES - 1 };

struct settings {
    const char *module, *types, *shapes;
    int threads;
    struct options timing;
};

static bool is_in_list(const char *list, const char *name) {
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        if (strcspn(at, ",") == strlen(name) && strncasecmp(at, name, strlen(name)) == 0)
            return true;
    return !list;
}

static _Noreturn void refuse_usage(void) {
    fputs(usage, stderr);
    exit(2);
}

static struct number_list read_tokens(char *list) {
    struct number_list tokens = {0};
    for (char *item = strtok(list, ","); item; item = strtok(NULL, ",")) {
        const long count = strtol(item, &item, 10);
        if (*item || count < 1 || count > 4096 || tokens.count == MAX_LIST) refuse_usage();
        tokens.values[tokens.count++] = (size_t)count;
    }
    return tokens;
}

static struct settings read_settings(int argc, char **argv) {
    static const struct option flags[] = {{.name = "type", .has_arg = true, .val = 't'},
                                          {.name = "shape", .has_arg = true, .val = 's'},
                                          {.name = "tokens", .has_arg = true, .val = 'n'},
                                          {.name = "threads", .has_arg = true, .val = 'j'},
                                          {.name = "seconds", .has_arg = true, .val = 'd'},
                                          {0}};
    struct settings s = {.threads = (int)sysconf(_SC_NPROCESSORS_ONLN),
                         .timing = {.tokens = {.count = 7, .values = {1, 2, 4, 6, 12, 24, 64}},
                                    .seconds = 0.02,
                                    .rounds = 3}};
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) switch (flag) {
        case 't': s.types = optarg; break;
        case 's': s.shapes = optarg; break;
        case 'n': s.timing.tokens = read_tokens(optarg); break;
        case 'j': s.threads = (int)strtol(optarg, NULL, 10); break;
        case 'd': s.timing.seconds = strtod(optarg, NULL); break;
        default: refuse_usage();
        }
    if (optind != argc - 1 || s.threads < 1 || s.threads * CROWDING > GGML_MAX_N_THREADS)
        refuse_usage();
    s.module = argv[optind];
    return s;
}

/* Of the first graph's results. Our sums differ from ggml's, so 0 means that ggml ran both. */
static double difference(const struct side *a, const struct side *b) {
    const struct ggml_tensor *y = ggml_graph_node(a->graphs[0], -1);
    const float *ours = y->data, *theirs = ggml_graph_node(b->graphs[0], -1)->data;
    double error = 0, size = 0;
    for (int64_t i = 0; i < ggml_nelements(y); i++) {
        error += pow(ours[i] - theirs[i], 2);
        size += pow(theirs[i], 2);
    }
    return sqrt(error / size);
}

/* Gives the worse of the module's ratios. One that looks like a loss is timed again for longer. */
static double time_cell(struct side *sides, size_t count, struct options timing) {
    enum { TRIES = 3, LONGER = 3 };
    double ratio = 0;
    for (int i = 0; i < TRIES && ratio < 0.97; i++) {
        struct racer racers[SIDES];
        for (size_t s = 0; s < count; s++)
            racers[s] = (struct racer){.run = run_side, .state = &sides[s]};
        race(&timing, racers, count);
        ratio = racers[GGML].seconds / fmax(racers[MAPPED].seconds, racers[count - 1].seconds);
        timing.seconds *= LONGER;
        timing.rounds += LONGER;
    }
    return ratio;
}

/* Gives the number of losses. A loader that may repack is also raced without its mapping. */
static int race_row(const struct settings *s, struct shape shape, swiglu_type type,
                    ggml_backend_buffer_type_t repacking, ggml_backend_t backends[2]) {
    const struct weight_file weights = write_weights(shape, type);
    struct side sides[SIDES];
    const size_t count = repacking ? SIDES : UNMAPPED;
    for (size_t i = 0; i < count; i++) {
        sides[i] = (struct side){.source = &weights, .backend = backends[i != GGML]};
        ggml_backend_cpu_set_n_threads(sides[i].backend,
                                       s->threads * (shape.is_crowded ? CROWDING : 1));
        ggml_backend_buffer_type_t own = i == GGML ? repacking : ask_for_repacking(shape, type);
        load_side(&sides[i], own || i != UNMAPPED ? own : ggml_backend_cpu_buffer_type());
    }
    int losses = 0;
    printf("%-8s %-10s", swiglu_describe_type(type).name, shape.name);
    for (size_t cell = 0; cell < s->timing.tokens.count; cell++) {
        for (size_t i = 0; i < count; i++) {
            build_graphs(&sides[i], (int)s->timing.tokens.values[cell]);
            do run_side(&sides[i]); /* packing waits for a weight's first use */
            while (cell == 0 && sides[i].runs < sides[i].graph_count);
            if (!(difference(&sides[i], sides) < 0.1)) die("the module's result is not ggml's");
        }
        const bool is_left = difference(&sides[MAPPED], sides) == 0;
        const double ratio = time_cell(sides, count, s->timing);
        losses += ratio < 0.97;
        printf(" %5.2f%c%c", ratio, is_left ? '=' : ' ', ratio < 0.97 ? '!' : ' ');
        for (size_t i = 0; i < count; i++) free_graphs(&sides[i]);
    }
    putchar('\n');
    fflush(stdout);
    for (size_t i = 0; i < count; i++) unload_side(&sides[i]);
    fclose(weights.file);
    return losses;
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int argc, char **argv) {
    ggml_log_set(log_errors, NULL);
    const struct settings s = read_settings(argc, argv);
    ggml_backend_load_all();
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu) die("ggml has no CPU back end");

    /* Plain ggml's back end and its answers date from before the module. */
    ggml_backend_t backends[2] = {ggml_backend_dev_init(cpu, NULL)};
    ggml_backend_buffer_type_t repacking[GGUF_TYPES][COUNT_OF(shapes)];
    for (size_t t = 0; t < GGUF_TYPES; t++)
        for (size_t i = 0; i < COUNT_OF(shapes); i++)
            repacking[t][i] = ask_for_repacking(shapes[i], known_type(t));
    if (!ggml_backend_load(s.module)) die("%s is not active", s.module);
    backends[1] = ggml_backend_dev_init(cpu, NULL);

    printf("%s, %d threads\n%19s", ggml_backend_dev_description(cpu), s.threads, "tokens");
    for (size_t i = 0; i < s.timing.tokens.count; i++) printf(" %5zu  ", s.timing.tokens.values[i]);
    putchar('\n');
    int losses = 0, rows = 0;
    for (size_t t = 0; t < GGUF_TYPES; t++)
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            if (!is_in_list(s.types, swiglu_describe_type(known_type(t)).name) ||
                !is_in_list(s.shapes, shapes[i].name))
                continue;
            losses += race_row(&s, shapes[i], known_type(t), repacking[t][i], backends);
            rows++;
        }
    if (!rows) die("--type and --shape name nothing that there is");
    printf("%d cells under 0.97\n", losses);
    return losses ? 3 : 0;
}
