/* Level 3 against the reference, with every axis drawn at once. Each case runs as one batch, and
 * again on one thread: a token at a time, unless it has mixed precision. */
#include <stdio.h>

#include "drawn_layer.h"
#include "thresholds.h"

enum {
    CASES = 150,
    MOST_LAYERS = 4,
    MOST_SIZE = 1100, /* over four slices */
    /* A case's time, in the reference's multiply-adds. Its sizes shrink until it fits. */
    MOST_WORK = 4500000,
    WORK_TO_MAKE_A_WEIGHT = 30
};

static size_t draw_tokens(bool mixed_precision) {
    if (mixed_precision && one_in(2)) return random_below(70);
    if (one_in(2)) {
        const size_t threshold = threshold_in_use(random_below(1 << 30));
        return threshold + random_flag();
    }
    return random_below(one_in(8) ? 40 : 10);
}

typedef enum call_kind { ONE_LAYER, ADAPTED_LAYER, LINEARS, EXPERTS, CALL_KINDS } call_kind;

typedef struct drawn_call {
    call_kind kind;
    const char *tuning;
    bool mixed_precision;
    batch_case batch;
    size_t count, per_token;
    layer_plan plans[MOST_LAYERS];
    drawn_layer layers[MOST_LAYERS];
    size_t d_in, d_out; /* the outputs of several linear layers lie side by side */
    int32_t *chosen;
    float *weights;
} drawn_call;

static swiglu_pool *library_pool;

static swiglu_form draw_form(call_kind kind) {
    static const swiglu_form any[] = {SWIGLU_GATED, SWIGLU_GATED, SWIGLU_PLAIN, SWIGLU_GATED_UNIT,
                                      SWIGLU_PROJECTION};
    if (kind == LINEARS) return SWIGLU_PROJECTION;
    if (kind == EXPERTS) return one_in(4) ? SWIGLU_PLAIN : SWIGLU_GATED;
    return PICK(any);
}

static batch_case draw_batch(call_kind kind, bool mixed_precision) {
    batch_case c = {.tokens = draw_tokens(mixed_precision)};
    c.padding = random_padding();
    c.in_place = (kind == ONE_LAYER || kind == EXPERTS) && random_flag();
    c.accumulate = random_flag();
    c.scale = random_flag() ? random_float(2) : 0;
    c.workspace = random_flag();
    c.threads = random_below(THREADINGS);
    return c;
}

static size_t work_of(const drawn_call *call) {
    const size_t passes = call->kind == ADAPTED_LAYER ? 2 : 1;
    size_t weights = 0;
    for (size_t i = 0; i < call->count; i++) weights += weights_in_plan(&call->plans[i]);
    return weights * (WORK_TO_MAKE_A_WEIGHT + passes * call->batch.tokens);
}

/* Whole blocks set a floor to the sizes, so after a while the types are drawn again. */
static void draw_plans(drawn_call *call) {
    for (size_t attempt = 0;; attempt++) {
        const swiglu_type usual = types[random_below(one_in(6) ? FLOAT_TYPES : TYPES)];
        for (size_t i = 0; i < call->count; i++)
            call->plans[i] = draw_plan(draw_form(call->kind), usual);
        for (size_t most = MOST_SIZE; most >= PANEL_ROWS; most = most * 3 / 4) {
            draw_sizes(call->plans, call->count, most);
            if (work_of(call) <= MOST_WORK * (1 + attempt)) return;
        }
    }
}

/* With slots that are empty, that weigh nothing, and that repeat an expert. */
static void draw_routing(drawn_call *call) {
    call->per_token = 1 + random_below(4);
    const size_t slots = call->batch.tokens * call->per_token;
    call->chosen = guarded(slots * sizeof *call->chosen);
    call->weights = guarded_floats(slots);
    for (size_t slot = 0; slot < slots; slot++) {
        call->chosen[slot] = one_in(6) ? -1 : (int32_t)random_below(call->count);
        if (call->chosen[slot] >= 0) call->weights[slot] = one_in(8) ? 0 : random_float(1);
    }
    make_read_only(call->chosen);
    make_read_only(call->weights);
}

static void describe_call(const drawn_call *call, const char *stage) {
    static const char *const kinds[CALL_KINDS] = {"one layer", "adapters", "linears", "experts"};
    char plans[800] = "";
    for (size_t i = 0; i < call->count; i++) describe_plan(&call->plans[i], plans, sizeof plans);
    describe_case("%s, %zu tokens, mixed precision %d, threading %d, tuned for %s, %s%s",
                  kinds[call->kind], call->batch.tokens, call->mixed_precision, call->batch.threads,
                  call->tuning, stage, plans);
}

/* A rounded input could fall on either side of a kink, and so have either slope, which no variance
 * describes. So backward gets an x that rounding leaves alone, or no kinks: after a
 * norm, and where the weights may be rounded too. */
static void make_smooth(layer_plan *plan) {
    static const swiglu_function smooth[] = {SWIGLU_SWISH, SWIGLU_SIGMOID, SWIGLU_GELU,
                                             SWIGLU_GELU_TANH};
    if (plan->config.form != SWIGLU_PROJECTION)
        plan->config.activation = (swiglu_activation){.function = PICK(smooth)};
}

static table rounded_either_way(table x) { return rounded_to_bf16(rounded_to_int8(x)); }

/* The errors of each arithmetic that mixed precision may choose on this CPU. */
static void allow_mixed_precision(const layer_plan *plan, reference_layer *layer) {
    projection *const all[MATRICES] = {&layer->gate, &layer->up, &layer->down};
    for (size_t i = 0; i < MATRICES; i++) {
        const swiglu_type type = plan->matrices[i].type;
        if (is_quantised(type)) all[i]->round_input = rounded_to_int8;
        if (is_quantised(type)) all[i]->round_back = rounded_going_back;
        if (!all[i]->weight.at || !(is_quantised(type) ? isa_has_amx() : isa_multiplies_bf16()))
            continue;
        all[i]->round_input = is_quantised(type) ? rounded_either_way : rounded_to_bf16;
        if (!is_quantised(type)) all[i]->round_back = rounded_to_bf16;
        if (type != SWIGLU_BF16) all[i]->weight = rounded_to_bf16(all[i]->weight);
    }
}

static void draw_call(drawn_call *call) {
    *call = (drawn_call){.kind = random_below(CALL_KINDS)};
    call->tuning = use_tuning_row(random_below(1 << 30));
    call->count = call->kind >= LINEARS ? 1 + random_below(MOST_LAYERS) : 1;
    call->mixed_precision = one_in(4) || isa_has_amx(); /* which does nothing without it */
    call->batch = draw_batch(call->kind, call->mixed_precision);
    draw_plans(call);
    describe_call(call, "creating");
    call->d_in = call->plans[0].config.d_model;
    swiglu_norm norm = {0};
    for (size_t i = 0; i < call->count; i++) {
        if (i == 0 || call->kind == EXPERTS)
            norm = one_in(3) ? random_norm(call->d_in) : (swiglu_norm){0};
        layer_plan *plan = &call->plans[i];
        const bool rounds_norm = norm.weight && (plan->int8 || plan->bf16);
        if (call->kind == ADAPTED_LAYER && (rounds_norm || call->mixed_precision))
            make_smooth(plan);
        call->layers[i] = make_layer(plan, norm);
        if (call->mixed_precision) allow_mixed_precision(plan, &call->layers[i].reference);
        if (i == 0 || call->kind == LINEARS) call->d_out += output_width(&call->plans[i].config);
    }
    if (call->kind == EXPERTS) draw_routing(call);
}

static table linears_reference(const drawn_call *call, table x) {
    const table all = new_table(x.rows, call->d_out);
    for (size_t i = 0, first = 0; i < call->count; i++) {
        const table y = drawn_reference(&call->layers[i], x).y;
        for (size_t t = 0; t < x.rows; t++)
            memcpy(row_of(all, t).at + first, row_of(y, t).at, y.columns * sizeof *y.at);
        first += y.columns;
    }
    return all;
}

/* A repeated expert makes the same error each time, so its weights are added first. */
static table experts_reference(const drawn_call *call, table x) {
    const table sum = new_table(x.rows, x.columns);
    for (size_t t = 0; t < x.rows; t++)
        for (size_t e = 0; e < call->count; e++) {
            estimate weight = exactly(0);
            for (size_t slot = t * call->per_token; slot < (t + 1) * call->per_token; slot++)
                if (call->chosen[slot] == (int32_t)e)
                    weight = plus(weight, exactly(call->weights[slot]));
            if (weight.variance == 0) continue;
            const table y = drawn_reference(&call->layers[e], row_of(x, t)).y,
                        total = row_of(sum, t);
            for (size_t i = 0; i < y.columns; i++)
                total.at[i] = plus(total.at[i], multiply(y.at[i], weight));
        }
    return sum;
}

static void run_linears(const drawn_call *call, swiglu_batch batch, bool workspace) {
    swiglu_linear *layers[MOST_LAYERS];
    float *y[MOST_LAYERS];
    size_t strides[MOST_LAYERS];
    for (size_t i = 0, first = 0; i < call->count; first += call->plans[i++].config.d_hidden) {
        layers[i] = call->layers[i].made.linear;
        y[i] = batch.y + first;
        strides[i] = stride_or(batch.y_stride, call->d_out);
    }
    const swiglu_linears linears = {layers, call->count, y, strides};
    batch.y = NULL;
    batch.y_stride = 0;
    if (workspace) {
        assert_ok(swiglu_linears_workspace_bytes(&linears, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_linears_run(&linears, &batch));
}

static void run_experts(const drawn_call *call, swiglu_batch batch, size_t first, bool workspace) {
    swiglu_layer *layers[MOST_LAYERS + 1] = {0}; /* the last is absent, and nobody chooses it */
    for (size_t i = 0; i < call->count; i++) layers[i] = call->layers[i].made.layer;
    const size_t slot = first * call->per_token;
    const swiglu_experts experts = {.layers = layers,
                                    .count = call->count + 1,
                                    .per_token = call->per_token,
                                    .chosen = call->chosen + slot,
                                    .weights = call->weights + slot};
    if (workspace) {
        assert_ok(swiglu_experts_workspace_bytes(&experts, &batch, &batch.workspace_bytes));
        batch.workspace = guarded(batch.workspace_bytes);
    }
    assert_ok(swiglu_experts_run(&experts, &batch));
}

/* The batch holds the call's tokens from `first` on. */
static void run_call(const drawn_call *call, swiglu_batch batch, size_t first, bool workspace) {
    if (call->kind == LINEARS)
        run_linears(call, batch, workspace);
    else if (call->kind == EXPERTS)
        run_experts(call, batch, first, workspace);
    else
        run_frozen(call->layers[0].made, batch, workspace);
}

/* Runs the first tokens on one thread, `step` at a time. Leaves the batch as it is, and returns
 * dense outputs. */
static const float *run_in_steps(const drawn_call *call, const swiglu_batch *batch, size_t tokens,
                                 size_t step) {
    float *y = guarded_floats(tokens * call->d_out);
    for (size_t t = 0; t < tokens; t++)
        memcpy(y + t * call->d_out, batch->y + t * stride_or(batch->y_stride, call->d_out),
               call->d_out * sizeof *y);
    for (size_t t = 0; t < tokens; t += step) {
        const swiglu_batch some = {.tokens = step,
                                   .x = batch->x + t * stride_or(batch->x_stride, call->d_in),
                                   .y = y + t * call->d_out,
                                   .x_stride = batch->x_stride,
                                   .accumulate = batch->accumulate,
                                   .scale = batch->scale,
                                   .threads = 1,
                                   .adapters = batch->adapters,
                                   .mixed_precision = batch->mixed_precision};
        run_call(call, some, t, t == 0);
    }
    return y;
}

/* Packed weights promise a token the same bits alone. Borrowed ones take other kernels for it.
 * Mixed precision promises only the same bits on one thread. */
static void check_forward(const drawn_call *call, const swiglu_batch *batch, table result) {
    bool packed = true;
    for (size_t i = 0; i < call->count; i++) packed &= is_wholly_packed(&call->plans[i]);
    const bool has_same_bits = packed || call->mixed_precision;
    const table expected = expected_output(batch, result);
    table singly = expected;
    if (!has_same_bits && singly.rows > 2) singly.rows = 2;
    describe_call(call, "on one thread");
    const float *alone =
        run_in_steps(call, batch, singly.rows, call->mixed_precision ? singly.rows : 1);
    assert_matches(alone, 0, singly);

    describe_call(call, "forward");
    run_call(call, *batch, 0, call->batch.workspace);
    assert_matches(batch->y, batch->y_stride, expected);
    for (size_t t = 0; has_same_bits && t < batch->tokens; t++)
        assert_same_bits(batch->y + t * stride_or(batch->y_stride, call->d_out),
                         alone + t * call->d_out, call->d_out);
}

/* An error in gate or up goes on through down and its adapter, or back through up to four matrices.
 * The reference takes such shares as independent, where they may add up to twice as much. */
static table with_twice_the_error(table x) {
    for (size_t i = 0; i < x.rows * x.columns; i++) x.at[i].variance *= 4;
    return x;
}

static table loosely_int8(table x) { return with_twice_the_error(rounded_to_int8(x)); }
static table loosely_bf16(table x) { return with_twice_the_error(rounded_to_bf16(x)); }
static table loosely_either(table x) { return with_twice_the_error(rounded_either_way(x)); }

static void adjust_rounding(projection *p, bool x_is_exact) {
    with_twice_the_error(p->weight);
    if (x_is_exact) p->round_input = NULL;
    if (p->round_input == rounded_to_int8) p->round_input = loosely_int8;
    if (p->round_input == rounded_to_bf16) p->round_input = loosely_bf16;
    if (p->round_input == rounded_either_way) p->round_input = loosely_either;
    if (p->round_back == rounded_to_bf16) p->round_back = loosely_bf16;
}

static size_t draw_rank(void) { return one_in(3) ? 0 : 1 + random_below(one_in(4) ? 70 : 17); }

static void check_with_adapters(drawn_call *call, swiglu_batch batch) {
    drawn_layer *layer = &call->layers[0];
    adapted_case c = {.layer = {.config = call->plans[0].config, .batch = call->batch}};
    c.ranks.gate = draw_rank();
    c.ranks.up = draw_rank();
    c.ranks.down = draw_rank();
    c.accumulate = random_flag();
    c.accumulate_dx = random_flag();
    c.dx_is_dy = random_flag();
    c.omitted = one_in(3) ? random_below(1 << 7) : 0;
    const swiglu_adapters adapters = random_adapters(&c.layer.config, c.ranks);
    batch.adapters = &adapters;
    if (layer->made.layer && random_flag()) {
        assert_ok(swiglu_saved_bytes(&c.layer.config, batch.tokens, &batch.saved_bytes));
        batch.saved = guarded(batch.saved_bytes);
    }
    const bool x_is_exact = !layer->norm.weight;
    if (x_is_exact) batch.x = unroundable_rows(batch.tokens, call->d_in, batch.x_stride);
    adjust_rounding(&layer->reference.gate, x_is_exact);
    adjust_rounding(&layer->reference.up, x_is_exact);
    const table x = table_of(batch.x, batch.tokens, call->d_in, batch.x_stride);
    adapt_reference(&layer->reference, &adapters);
    const forward_pass pass = drawn_reference(layer, x);
    check_forward(call, &batch, pass.y);
    describe_call(call, "backward");
    check_backward(&c, layer->made, &batch, &layer->reference, &layer->norm, &pass);
}

static void check_drawn_call(void) {
    drawn_call call;
    draw_call(&call);
    swiglu_batch batch = random_batch(&call.batch, call.d_in, call.d_out);
    batch.mixed_precision = call.mixed_precision;
    if (call.batch.threads == THREE_THREADS && random_flag()) {
        batch.parallel_for = swiglu_pool_run;
        batch.pool = library_pool;
    }
    const table x = table_of(batch.x, batch.tokens, call.d_in, batch.x_stride);
    switch (call.kind) {
    case ADAPTED_LAYER: check_with_adapters(&call, batch); break;
    case LINEARS: check_forward(&call, &batch, linears_reference(&call, x)); break;
    case EXPERTS: check_forward(&call, &batch, experts_reference(&call, x)); break;
    default: check_forward(&call, &batch, drawn_reference(&call.layers[0], x).y);
    }
    for (size_t i = 0; i < call.count; i++) destroy_layer(&call.layers[i]);
    release_guarded();
}

TEST(every_axis_at_once) {
    assert_ok(swiglu_pool_create(0, &library_pool));
    for_each_seed(CASES, check_drawn_call);
    swiglu_pool_destroy(library_pool);
}

int main(void) { return RUN_TESTS(CASE(every_axis_at_once)); }
