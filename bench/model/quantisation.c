/* What quantising a float layer would cost: each matrix alone and all together, with and without
 * calibration. The first half of the rows calibrates, and the second half measures. */
#include "reference.h"
#include "report.h"
#include "steps.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const matrix_names[MATRICES] = {"gate", "up", "down"};

typedef struct study {
    const struct options *options;
    const ffn *layer;
    float *values[MATRICES], *importance[MATRICES];
    size_t tokens;    /* that measure */
    const float *x;   /* [tokens, d_model] */
    float *y;         /* likewise */
    double *expected; /* the float layer's y */
} study;

/* One type's matrices. Those that the type cannot hold are null. */
typedef struct encoded {
    swiglu_type type;
    void *plain[MATRICES], *calibrated[MATRICES];
} encoded;

static size_t columns_of(const swiglu_config *config, int which) {
    return which == DOWN ? config->d_hidden : config->d_model;
}

static size_t rows_of(const swiglu_config *config, int which) {
    return which == DOWN ? config->d_model : config->d_hidden;
}

static size_t matrix_bytes(const swiglu_config *config, int which, swiglu_type type) {
    size_t row_bytes = 0;
    require(swiglu_row_bytes(type, columns_of(config, which), &row_bytes));
    return rows_of(config, which) * row_bytes;
}

static size_t layer_bytes(const swiglu_config *config, swiglu_layer_desc desc) {
    size_t bytes = 0;
    for (int i = 0; i < MATRICES; i++)
        if (matrix_of(&desc, i)->data) bytes += matrix_bytes(config, i, matrix_of(&desc, i)->type);
    return bytes;
}

/* ---- Setting up ------------------------------------------------------------------------------ */

static void calibrate(study *s, const float *x, size_t tokens) {
    const swiglu_config *config = &s->layer->config;
    const swiglu_importance sums = {.input = allocate(config->d_model, sizeof(float)),
                                    .hidden = allocate(config->d_hidden, sizeof(float))};
    const swiglu_batch batch = {
        .tokens = tokens, .x = x, .y = s->y, .threads = s->options->threads};
    swiglu_layer *layer = NULL;
    require(swiglu_layer_create(config, &s->layer->desc, &layer));
    require(swiglu_layer_calibrate(layer, &batch, &sums));
    swiglu_layer_destroy(layer);
    s->importance[GATE] = s->importance[UP] = sums.input;
    s->importance[DOWN] = sums.hidden;
}

static study new_study(const struct options *options, const ffn *layer, const inputs *x) {
    const size_t calibrating = x->count / 2, d_model = layer->config.d_model;
    study s = {.options = options,
               .layer = layer,
               .tokens = x->count - calibrating,
               .x = x->values + (calibrating * d_model)};
    s.y = allocate(s.tokens * d_model, sizeof *s.y);
    s.expected = allocate(s.tokens * d_model, sizeof *s.expected);
    run_layer(options, &layer->config, &layer->desc, s.tokens, s.x, s.y);
    for (size_t i = 0; i < s.tokens * d_model; i++) s.expected[i] = s.y[i];
    if (calibrating) calibrate(&s, x->values, calibrating);
    for (int i = 0; i < MATRICES; i++) s.values[i] = decode_matrix(layer, i);
    return s;
}

static void free_study(const study *s) {
    for (int i = 0; i < MATRICES; i++) free(s->values[i]);
    free(s->importance[UP]);
    free(s->importance[DOWN]);
    free(s->y);
    free(s->expected);
}

static void *encode_matrix(const study *s, int which, swiglu_type type, const float *importance) {
    const swiglu_config *config = &s->layer->config;
    const size_t bytes = matrix_bytes(config, which, type);
    void *data = allocate(bytes, 1);
    require(swiglu_encode(&(swiglu_encoding){.type = type,
                                             .rows = rows_of(config, which),
                                             .columns = columns_of(config, which),
                                             .values = s->values[which],
                                             .importance = importance,
                                             .threads = s->options->threads},
                          data, bytes));
    return data;
}

static encoded encode_layer(const study *s, swiglu_type type) {
    const swiglu_type_info info = swiglu_describe_type(type);
    encoded e = {.type = type};
    for (int i = 0; i < MATRICES; i++) {
        if (!s->values[i] || columns_of(&s->layer->config, i) % info.block_length) continue;
        report_progress("encoding %s as %s", matrix_names[i], info.name);
        e.plain[i] = encode_matrix(s, i, type, NULL);
        if (s->importance[i] && is_quantised(type))
            e.calibrated[i] = encode_matrix(s, i, type, s->importance[i]);
    }
    return e;
}

/* ---- Measuring ------------------------------------------------------------------------------- */

/* The float layer, with the matrices in the bit set `chosen` replaced. */
static swiglu_layer_desc replaced(const study *s, swiglu_type type, void *const data[MATRICES],
                                  unsigned chosen) {
    swiglu_layer_desc desc = s->layer->desc;
    for (int i = 0; i < MATRICES; i++) {
        if (!(chosen & (1U << i))) continue;
        swiglu_matrix *matrix = matrix_of(&desc, i);
        matrix->data = data[i];
        matrix->type = type;
        matrix->row_stride_bytes = 0;
        matrix->scale = 0; /* the encoded values hold it */
    }
    return desc;
}

static double error_of(const study *s, swiglu_layer_desc desc, bool int8_activations) {
    const size_t n = s->tokens * s->layer->config.d_model;
    desc.int8_activations = int8_activations;
    run_layer(s->options, &s->layer->config, &desc, s->tokens, s->x, s->y);
    return relative_error(n, s->y, s->expected, n);
}

static void report_choice(const study *s, const encoded *e, unsigned chosen, const char *origin) {
    const swiglu_config *config = &s->layer->config;
    const swiglu_layer_desc desc = replaced(s, e->type, e->plain, chosen);
    const double bytes = (double)layer_bytes(config, desc);
    char names[sizeof "+gate+up+down"] = "";
    for (int i = 0, used = 0; i < MATRICES; i++)
        if (chosen & (1U << i)) used += sprintf(names + used, "+%s", matrix_names[i]);

    json_object *row = new_object();
    put_text(row, "type", swiglu_describe_type(e->type).name);
    put_text(row, "matrices", names + 1);
    put_text(row, "inputs", origin);
    put_number(row, "weight_bytes", bytes);
    put_number(row, "share_of_bytes", bytes / (double)layer_bytes(config, s->layer->desc));
    put_number(row, "error", error_of(s, desc, false));
    if (is_quantised(e->type)) {
        put_number(row, "int8_error", error_of(s, desc, true));
        if (s->importance[UP])
            put_number(row, "calibrated_error",
                       error_of(s, replaced(s, e->type, e->calibrated, chosen), false));
    }
    report_row(row);
}

/* Returns the set of matrices that the type can hold. */
static unsigned report_type(const study *s, const encoded *e, const char *origin) {
    const swiglu_type_info info = swiglu_describe_type(e->type);
    unsigned all = 0;
    for (int i = 0; i < MATRICES; i++) {
        if (e->plain[i]) {
            report_choice(s, e, 1U << i, origin);
            all |= 1U << i;
        } else if (s->values[i]) {
            report_line("%-4s  %-12s  does not fit: a row of %zu is no multiple of %zu", info.name,
                        matrix_names[i], columns_of(&s->layer->config, i), info.block_length);
        }
    }
    if (all & (all - 1)) report_choice(s, e, all, origin);
    return all;
}

static void begin_table(const inputs *x) {
    static const struct column columns[] = {
        {"type", "type", AS_TEXT, 4},
        {"matrices", "quantised", AS_TEXT, 12},
        {"weight_bytes", "layer bytes", AS_COUNT, 0},
        {"share_of_bytes", "of float", AS_PERCENT, 0},
        {"error", "error", AS_ERROR, 7},
        {"calibrated_error", "calibrated", AS_ERROR, 0},
        {"int8_error", "int8 activations", AS_ERROR, 0},
        {0},
    };
    report_table("quantisation", columns,
                 "Quantisation: relative output error on %zu %s rows, calibrated on %zu others%s",
                 x->count - (x->count / 2), origin_of(x), x->count / 2,
                 x->recorded ? ""
                             : "\n(synthetic inputs have no outlying columns, so they "
                               "understate what calibration gains)");
}

bool report_quantisation(const struct options *options, const ffn *layer, const inputs *x) {
    const swiglu_layer_desc *desc = &layer->desc;
    if (is_quantised(desc->gate.type) || is_quantised(desc->up.type) ||
        is_quantised(desc->down.type)) {
        if (options->types.count) report_warning("--type needs a float layer; this one is not");
        return true;
    }
    const struct number_list types =
        list_or(options->types, (struct number_list){3, {SWIGLU_Q8_0, SWIGLU_Q4_0, SWIGLU_Q4_K}});
    const study s = new_study(options, layer, x);
    encoded encodings[MAX_LIST] = {0};
    swiglu_layer_desc *together = allocate(types.count, sizeof *together);
    size_t count = 0;
    begin_table(x);
    for (size_t t = 0; t < types.count; t++) {
        const swiglu_type type = (swiglu_type)types.values[t];
        if (!swiglu_describe_type(type).encodable) {
            report_warning("the library cannot encode %s", swiglu_describe_type(type).name);
            continue;
        }
        encodings[t] = encode_layer(&s, type);
        const unsigned all = report_type(&s, &encodings[t], origin_of(x));
        if (all) together[count++] = replaced(&s, type, encodings[t].plain, all);
    }
    free_study(&s);
    const bool right = count == 0 || time_quantised(options, layer, together, count);
    for (size_t t = 0; t < types.count; t++) {
        for (int i = 0; i < MATRICES; i++) {
            free(encodings[t].plain[i]);
            free(encodings[t].calibrated[i]);
        }
    }
    free(together);
    return right;
}
