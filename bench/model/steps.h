/* The steps of the --model mode. */
#ifndef BENCH_MODEL_STEPS_H
#define BENCH_MODEL_STEPS_H

#include "contenders/contender.h"
#include "ffn.h"
#include "options.h"

typedef struct model_layer {
    const ffn_site *site;
    size_t expert; /* if the site is routed */
    ffn ffn;
} model_layer;

/* ---- inputs.c: what a layer is run on -------------------------------------------------------- */

typedef struct inputs {
    size_t count;
    float *values; /* [count, d_model]; the caller frees it */
    bool recorded;
} inputs;

inputs read_inputs(const char *path, size_t d_model);

/* The rows of --input, or else synthetic ones. */
inputs sample_inputs(const struct options *options, size_t d_model);

static inline const char *origin_of(const inputs *x) {
    return x->recorded ? "recorded" : "synthetic";
}

/* ---- apply.c --------------------------------------------------------------------------------- */

/* Creates the layer, runs it once on dense rows, and destroys it. */
void run_layer(const struct options *options, const swiglu_config *config,
               const swiglu_layer_desc *desc, size_t tokens, const float *x, float *y);

/* --input with --output. Returns the number of rows. */
size_t apply_layer(const struct options *options, const ffn *layer);

/* ---- The tables ----------------------------------------------------------------------------- */

void list_layers(const checkpoint *model, const site_list *sites);

typedef struct label {
    char text[96];
} label;

/* "BF16", or "Q4_K Q4_K Q6_K" where they differ. */
label types_of(const ffn_tensors *tensors);

/* Error against double and the monitor's figures. False if an error is too large. */
void begin_survey(const inputs *x);
bool survey_layer(const struct options *options, const model_layer *layer, const inputs *x);

/* What each type would cost in bytes, error and time. Nothing, for a quantised layer. */
bool report_quantisation(const struct options *options, const ffn *layer, const inputs *x);

/* Quantised layers against the float one, packed, in both arithmetics. */
bool time_quantised(const struct options *options, const ffn *layer,
                    const swiglu_layer_desc *quantised, size_t count);

/* `which` is GATE, UP or DOWN. A plain layer's gate has no data. */
static inline swiglu_matrix *matrix_of(swiglu_layer_desc *desc, int which) {
    return (swiglu_matrix *[]){&desc->gate, &desc->up, &desc->down}[which];
}

/* Dense f32 values, which the caller frees; null for an absent matrix. */
float *decode_matrix(const ffn *layer, int which);

#endif
