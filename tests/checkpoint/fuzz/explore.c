#include "explore.h"

#include "ffn.h"

#include <stdlib.h>

static volatile float sink;

/* The library is not instrumented, so the bytes that it would read are read here. */
static void read_matrix(const swiglu_matrix *matrix, size_t rows, size_t columns) {
    size_t row_bytes = 0;
    if (!matrix->data) return;
    if (swiglu_row_bytes(matrix->type, columns, &row_bytes) != SWIGLU_OK) abort();
    const size_t stride = matrix->row_stride_bytes ? matrix->row_stride_bytes : row_bytes;
    for (size_t row = 0; row < rows; row++) {
        const uint8_t *bytes = (const uint8_t *)matrix->data + (row * stride);
        sink = (float)(bytes[0] + bytes[row_bytes - 1]);
        if (matrix->bias)
            sink = matrix->bias[row * (matrix->bias_stride ? matrix->bias_stride : 1)];
    }
}

static void explore_site(const checkpoint *model, const ffn_site *site) {
    ffn layer;
    if (ffn_open(model, site, site->stacked && site->experts ? site->experts - 1 : 0,
                 (ffn_flags){0}, &layer)) {
        const swiglu_config *config = &layer.config;
        read_matrix(&layer.desc.gate, config->d_hidden, config->d_model);
        read_matrix(&layer.desc.up, config->d_hidden, config->d_model);
        read_matrix(&layer.desc.down, config->d_model, config->d_hidden);
    }
    ffn_free(&layer);
}

void explore(checkpoint *model) {
    site_list sites = {0};
    if (checkpoint_finish(model) && sites_find(model, &sites)) {
        for (size_t i = 0; i < sites.count; i++) explore_site(model, &sites.items[i]);
        (void)sites_select(&sites, sites.items[0].layer, ROLE_ROUTED, 1);
    }
    sites_free(&sites);
}
