/* Is the layer computed right, and how large and how sparse are its values? */
#include "reference.h"
#include "rows.h"
#include "steps.h"
#include "support.h"

#include <stdlib.h>

enum { CHECKED_ROWS = 8 }; /* the double reference is slow */

float *decode_matrix(const ffn *layer, int which) {
    const size_t d = layer->config.d_model, h = layer->config.d_hidden;
    swiglu_layer_desc desc = layer->desc;
    swiglu_matrix *matrix = matrix_of(&desc, which);
    if (!matrix->data) return NULL;
    matrix->bias = NULL;
    matrix->bias_stride = 0;
    float *values = allocate(d * h, sizeof *values);
    require(swiglu_decode(matrix, which == DOWN ? d : h, which == DOWN ? h : d, values));
    return values;
}

static float *dense_bias(const swiglu_matrix *matrix, size_t length) {
    if (!matrix->bias) return NULL;
    const size_t stride = matrix->bias_stride ? matrix->bias_stride : 1;
    float *bias = allocate(length, sizeof *bias);
    for (size_t i = 0; i < length; i++) bias[i] = matrix->bias[i * stride];
    return bias;
}

/* The monitor belongs to the f32 layer, so this runs that on the decoded weights. */
static swiglu_monitor monitored_forward(const struct options *options, const ffn *layer,
                                        const inputs *x, float *y) {
    const size_t h = layer->config.d_hidden;
    float *owned[] = {decode_matrix(layer, GATE), decode_matrix(layer, UP),
                      decode_matrix(layer, DOWN), dense_bias(&layer->desc.gate, h),
                      dense_bias(&layer->desc.up, h)};
    const swiglu_weights weights = {.gate = owned[0],
                                    .up = owned[1],
                                    .down = owned[2],
                                    .gate_bias = owned[3],
                                    .up_bias = owned[4],
                                    .down_bias = layer->desc.down.bias};
    swiglu_monitor monitor = {0};
    require(swiglu_forward(&layer->config, &weights,
                           &(swiglu_batch){.tokens = x->count,
                                           .x = x->values,
                                           .y = y,
                                           .threads = options->threads,
                                           .monitor = &monitor}));
    for (size_t i = 0; i < COUNT_OF(owned); i++) free(owned[i]);
    return monitor;
}

void begin_survey(const inputs *x) {
    static const struct column columns[] = {
        {"layer", "layer", AS_COUNT, 0},
        {"forward_error", "forward error", AS_ERROR, 0},
        {"inference_error", "inference error", AS_ERROR, 0},
        {"gate_mean", "gate mean", AS_NUMBER, 0},
        {"gate_max", "max", AS_NUMBER, 7},
        {"gate_near_zero", "near 0", AS_PERCENT, 0},
        {"hidden_mean", "hidden mean", AS_NUMBER, 0},
        {"hidden_max", "max", AS_NUMBER, 7},
        {"hidden_near_zero", "near 0", AS_PERCENT, 0},
        {"hidden_non_finite", "non-finite", AS_COUNT, 0},
        {0},
    };
    report_table("model_survey", columns,
                 "The monitor on %zu %s rows, and the relative error against double on %zu of them",
                 x->count, origin_of(x), smaller(x->count, CHECKED_ROWS));
}

static void add_magnitudes(json_object *row, const char *const keys[4], swiglu_magnitudes values) {
    put_number(row, keys[0], values.mean);
    put_number(row, keys[1], values.max);
    put_number(row, keys[2], values.near_zero);
    put_number(row, keys[3], (double)values.non_finite);
}

bool survey_layer(const struct options *options, const model_layer *layer, const inputs *x) {
    const swiglu_config *config = &layer->ffn.config;
    const size_t checked = smaller(x->count, CHECKED_ROWS), n = checked * config->d_model;
    float *y = allocate(x->count * config->d_model, sizeof *y);
    double *expected = allocate(n, sizeof *expected);
    reference_output(config, &layer->ffn.desc, checked, x->values, expected);
    const swiglu_monitor monitor = monitored_forward(options, &layer->ffn, x, y);
    const double forward_error = relative_error(n, y, expected, n);
    run_layer(options, config, &layer->ffn.desc, checked, x->values, y);
    const double inference_error = relative_error(n, y, expected, n);
    free(y);
    free(expected);

    json_object *row = new_object();
    put_number(row, "layer", (double)layer->site->layer);
    put_text(row, "inputs", origin_of(x));
    put_number(row, "forward_error", forward_error);
    put_number(row, "inference_error", inference_error);
    add_magnitudes(row,
                   (const char *[]){"gate_mean", "gate_max", "gate_near_zero", "gate_non_finite"},
                   monitor.gate);
    add_magnitudes(
        row, (const char *[]){"hidden_mean", "hidden_max", "hidden_near_zero", "hidden_non_finite"},
        monitor.hidden);
    report_row(row);

    if (monitor.hidden.non_finite)
        report_warning("layer %zu gives values that are not finite; its weights may hold NaN",
                       layer->site->layer);
    return check_error("the f32 forward", forward_error, F32_TOLERANCE) &&
           check_error("the inference layer", inference_error, F32_TOLERANCE);
}
