#include "step.h"

#include <stdlib.h>

#include "settings.h"

bool ok(swiglu_status status) {
    if (status != SWIGLU_OK) log_line(LOG_ERROR, "%s", swiglu_last_error());
    return status == SWIGLU_OK;
}

bool reserve(scratch *space, size_t bytes) {
    if (bytes <= space->bytes) return true;
    free(space->memory);
    space->memory = malloc(bytes);
    space->bytes = space->memory ? bytes : 0;
    if (!space->memory) log_line(LOG_ERROR, "cannot allocate %zu bytes", bytes);
    return space->memory != NULL;
}

bool give_workspace(scratch *space, swiglu_batch *batch, size_t bytes) {
    if (!reserve(space, bytes)) return false;
    batch->workspace = space->memory;
    batch->workspace_bytes = space->bytes;
    return true;
}

void free_resources(resources *r) {
    for (size_t i = 0; i < SWIGLU_MAX_THREADS; i++) free(r->workspaces[i].memory);
    free(r->input.memory);
    free(r->routes.memory);
    free(r->rows.memory);
}

typedef struct staging {
    const tensor *from, *to;
} staging;

static void stage_row(void *argument, size_t row) {
    const staging *job = argument;
    memcpy(row_at(job->to, job->to, row), row_at(job->from, job->to, row), job->to->nb[1]);
}

bool stage(const step *s, tensor *x) {
    const tensor from = *x;
    for (int i = 1; i < 4; i++) x->nb[i] = x->nb[i - 1] * x->ne[i - 1];
    if (!reserve(&s->resources->input, x->nb[3] * x->ne[3])) return false;
    x->data = s->resources->input.memory;
    for_each_row(crew_of(s), rows_of(x), x->nb[1], stage_row, &(staging){.from = &from, .to = x});
    return true;
}

/* The graph may name the coarsest precision that it accepts. Finer ones have lower numbers. */
bool rounds_to(const term *t, int precision) {
    const unsigned type = t->matrices.weight->type;
    const int asked = t->product->op_params[INPUT_PRECISION];
    return !settings.exact && (!asked || asked >= precision) &&
           (precision == PRECISION_Q8 ? ggml.blck_size(type) > 1 : type == SWIGLU_BF16);
}

bool mixes_precision(const step *s) {
    for (const term *t = s->terms; t < s->terms + s->term_count; t++)
        if (!rounds_to(t, PRECISION_Q8) && !rounds_to(t, PRECISION_BF16)) return false;
    return true;
}
