#include "model.h"

#include <math.h>
#include <string.h>

#include "../must.h"

static const swiglu_config head_config = {.d_model = D_MODEL,
                                          .d_hidden = VOCABULARY,
                                          .form = SWIGLU_PROJECTION,
                                          .gemm = SWIGLU_GEMM_BUILTIN};

static swiglu_weights head_weights(const model *net) {
    return (swiglu_weights){.up = net->tensors[HEAD].value};
}

static swiglu_weights block_weights(const block *b) {
    return (swiglu_weights){
        .gate = b->tensors[GATE].value, .up = b->tensors[UP].value, .down = b->tensors[DOWN].value};
}

static swiglu_batch block_batch(const model *net, block *b) {
    swiglu_batch batch = net->batch;
    batch.x = b->normed;
    batch.y = net->branch;
    batch.saved = b->saved;
    batch.saved_bytes = b->saved_bytes;
    batch.monitor = &b->monitor;
    return batch;
}

static swiglu_batch head_batch(const model *net) {
    swiglu_batch batch = net->batch;
    batch.x = net->head_input;
    batch.y = net->logits;
    return batch;
}

/* A tensor's seed follows from its place, so models share what they have in common. */
static void add_tensor(model *net, size_t count, bool is_matrix, uint64_t seed) {
    const size_t place = net->tensor_count++;
    if (count == 0) return;
    tensor *t = &net->tensors[place];
    *t = (tensor){count, is_matrix, must_allocate(count, sizeof(float)),
                  must_allocate(count, sizeof(float))};
    for (size_t i = 0; i < count; i++) t->value[i] = 1;
    if (is_matrix) must(swiglu_init_normal(count, t->value, seed * MAX_TENSORS + place, 0));
    net->parameters += count;
}

static void add_block(model *net, swiglu_form form, swiglu_function function, uint64_t seed) {
    block *b = &net->blocks[net->block_count++];
    b->config = (swiglu_config){.d_model = D_MODEL,
                                .d_hidden = form == SWIGLU_GATED ? GATED_HIDDEN : PLAIN_HIDDEN,
                                .form = form,
                                .activation = {.function = function},
                                .gemm = SWIGLU_GEMM_BUILTIN};
    const size_t matrix = D_MODEL * b->config.d_hidden;
    b->tensors = &net->tensors[net->tensor_count];
    add_tensor(net, D_MODEL, false, seed);
    add_tensor(net, form == SWIGLU_GATED ? matrix : 0, true, seed);
    add_tensor(net, matrix, true, seed);
    add_tensor(net, matrix, true, seed);

    b->input = must_allocate(net->batch.tokens, D_MODEL * sizeof(float));
    b->normed = must_allocate(net->batch.tokens, D_MODEL * sizeof(float));
    must(swiglu_saved_bytes(&b->config, net->batch.tokens, &b->saved_bytes));
    b->saved = must_allocate(b->saved_bytes, 1);
}

/* One workspace, as large as the neediest call, serves them all. */
static void add_workspace(model *net) {
    size_t most = 0;
    must(swiglu_backward_workspace_bytes(&head_config, &net->batch, &most));
    for (size_t i = 0; i < net->block_count; i++) {
        const swiglu_batch batch = block_batch(net, &net->blocks[i]);
        size_t bytes = 0;
        must(swiglu_backward_workspace_bytes(&net->blocks[i].config, &batch, &bytes));
        if (bytes > most) most = bytes;
    }
    net->batch.workspace = must_allocate(most, 1);
    net->batch.workspace_bytes = most;
}

model *model_create(const model_plan *plan, swiglu_batch shared, uint64_t seed) {
    const size_t tokens = shared.tokens;
    model *net = must_allocate(1, sizeof *net);
    net->batch = shared;
    add_tensor(net, VOCABULARY * EMBEDDING, true, seed);
    add_tensor(net, D_MODEL, false, seed);
    add_tensor(net, VOCABULARY * D_MODEL, true, seed);
    for (size_t i = 0; i < plan->block_count; i++)
        add_block(net, plan->forms[i], plan->functions[i], seed);
    net->dstream = must_allocate(tokens, D_MODEL * sizeof(float));
    net->branch = must_allocate(tokens, D_MODEL * sizeof(float));
    net->output = must_allocate(tokens, D_MODEL * sizeof(float));
    net->head_input = must_allocate(tokens, D_MODEL * sizeof(float));
    net->logits = must_allocate(tokens, VOCABULARY * sizeof(float));
    add_workspace(net);
    return net;
}

void model_destroy(model *net) {
    for (size_t i = 0; i < net->tensor_count; i++) {
        free(net->tensors[i].value);
        free(net->tensors[i].gradient);
    }
    for (size_t i = 0; i < net->block_count; i++) {
        free(net->blocks[i].input);
        free(net->blocks[i].normed);
        free(net->blocks[i].saved);
    }
    free(net->dstream);
    free(net->branch);
    free(net->output);
    free(net->head_input);
    free(net->logits);
    free(net->batch.workspace);
    free(net);
}

static swiglu_batch norm_batch(const model *net, const float *x, float *y) {
    return (swiglu_batch){.tokens = net->batch.tokens,
                          .x = x,
                          .y = y,
                          .parallel_for = net->batch.parallel_for,
                          .pool = net->batch.pool};
}

static void normalize(const model *net, const tensor *weight, const float *x, float *y) {
    const swiglu_batch batch = norm_batch(net, x, y);
    must(swiglu_rmsnorm(D_MODEL, &(swiglu_norm){.weight = weight->value}, &batch));
}

/* Takes the output's gradient from the branch, and adds the input's to the stream. */
static void normalize_backward(model *net, const tensor *weight, const float *x) {
    const swiglu_batch batch = norm_batch(net, x, NULL);
    const swiglu_norm_grads grads = {
        .dy = net->branch, .dx = net->dstream, .weight = weight->gradient, .accumulate_dx = true};
    must(swiglu_rmsnorm_backward(D_MODEL, &(swiglu_norm){.weight = weight->value}, &batch, &grads));
}

/* Gives one token's loss, and replaces its logits by their gradient, times `share`. */
static double cross_entropy(float *logits, uint8_t target, float share) {
    float largest = logits[0], total = 0;
    for (size_t i = 0; i < VOCABULARY; i++) largest = logits[i] > largest ? logits[i] : largest;
    const float below_largest = largest - logits[target];
    for (size_t i = 0; i < VOCABULARY; i++) {
        logits[i] = expf(logits[i] - largest);
        total += logits[i];
    }
    for (size_t i = 0; i < VOCABULARY; i++) logits[i] *= share / total;
    logits[target] -= share;
    return below_largest + logf(total);
}

double model_forward(model *net, const window *windows) {
    const size_t tokens = net->batch.tokens;
    for (size_t i = 0; i < tokens * CONTEXT; i++) {
        const size_t byte = windows[i / CONTEXT].bytes[i % CONTEXT];
        memcpy(net->blocks[0].input + i * EMBEDDING,
               net->tensors[BYTE_EMBEDDINGS].value + byte * EMBEDDING, EMBEDDING * sizeof(float));
    }
    for (size_t n = 0; n < net->block_count; n++) {
        block *b = &net->blocks[n];
        const swiglu_weights weights = block_weights(b);
        const swiglu_batch batch = block_batch(net, b);
        normalize(net, &b->tensors[NORM], b->input, b->normed);
        must(swiglu_forward(&b->config, &weights, &batch));
        float *output = n + 1 < net->block_count ? b[1].input : net->output;
        for (size_t i = 0; i < tokens * D_MODEL; i++) output[i] = b->input[i] + net->branch[i];
    }
    const swiglu_weights weights = head_weights(net);
    const swiglu_batch batch = head_batch(net);
    normalize(net, &net->tensors[FINAL_NORM], net->output, net->head_input);
    must(swiglu_forward(&head_config, &weights, &batch));

    double loss = 0;
    for (size_t t = 0; t < tokens; t++)
        loss += cross_entropy(net->logits + t * VOCABULARY, windows[t].bytes[CONTEXT],
                              1.0f / (float)tokens);
    return loss / (double)tokens;
}

static void block_backward(model *net, block *b) {
    const swiglu_weights weights = block_weights(b);
    const swiglu_batch batch = block_batch(net, b);
    const swiglu_grads grads = {.dy = net->dstream,
                                .dx = net->branch,
                                .gate = b->tensors[GATE].gradient,
                                .up = b->tensors[UP].gradient,
                                .down = b->tensors[DOWN].gradient};
    must(swiglu_backward(&b->config, &weights, &batch, &grads));
    normalize_backward(net, &b->tensors[NORM], b->input);
}

void model_backward(model *net, const window *windows) {
    const size_t tokens = net->batch.tokens;
    const swiglu_weights weights = head_weights(net);
    const swiglu_batch batch = head_batch(net);
    const swiglu_grads grads = {
        .dy = net->logits, .dx = net->branch, .up = net->tensors[HEAD].gradient};
    must(swiglu_backward(&head_config, &weights, &batch, &grads));
    memset(net->dstream, 0, tokens * D_MODEL * sizeof(float));
    normalize_backward(net, &net->tensors[FINAL_NORM], net->output);
    for (size_t n = net->block_count; n-- > 0;) block_backward(net, &net->blocks[n]);

    float *embeddings = net->tensors[BYTE_EMBEDDINGS].gradient;
    memset(embeddings, 0, VOCABULARY * EMBEDDING * sizeof(float));
    for (size_t i = 0; i < tokens * CONTEXT; i++) {
        const size_t byte = windows[i / CONTEXT].bytes[i % CONTEXT];
        for (size_t e = 0; e < EMBEDDING; e++)
            embeddings[byte * EMBEDDING + e] += net->dstream[i * EMBEDDING + e];
    }
}
