#include "drawn_layer.h"

#include <stdio.h>

static bool has_matrix(const layer_plan *plan, size_t which) {
    const swiglu_form form = plan->config.form;
    return which == OF_UP || form == SWIGLU_GATED ||
           form == (which == OF_GATE ? SWIGLU_GATED_UNIT : SWIGLU_PLAIN);
}

static matrix_plan draw_matrix(swiglu_type type, bool pack) {
    matrix_plan matrix = {.type = type, .lent = one_in(8)};
    matrix.scale = one_in(4) ? random_float(2) : 0;
    matrix.style.bias = random_flag();
    matrix.style.transposed = (pack || matrix.lent) && !is_quantised(type) && one_in(3);
    matrix.style.bf16_values = random_flag();
    matrix.style.padding = random_padding();
    return matrix;
}

layer_plan draw_plan(swiglu_form form, swiglu_type usual) {
    layer_plan plan = {.config.form = form, .pack = random_flag()};
    if (form != SWIGLU_PROJECTION)
        plan.config.activation = activations[random_below(activations_for(form))];
    plan.fast = plan.pack && one_in(4);
    const bool int8 = plan.fast || !one_in(3), bf16 = plan.fast || random_flag();
    for (size_t i = 0; i < MATRICES; i++) {
        if (!has_matrix(&plan, i)) continue;
        swiglu_type type = one_in(4) ? types[random_below(TYPES)] : usual;
        /* Only floats in down let gate and up have any number of rows. */
        if (i == OF_DOWN && one_in(3)) type = types[random_below(FLOAT_TYPES)];
        plan.matrices[i] = draw_matrix(type, plan.pack);
        plan.int8 |= int8 && is_quantised(type);
        plan.bf16 |= bf16 && type == SWIGLU_BF16;
    }
    plan.own_memory = random_flag();
    plan.packers = plan.pack ? random_below(THREADINGS) : DEFAULT_THREADS;
    return plan;
}

/* Every residue of a strip, a panel and a slice occurs, and their edges more often. */
static size_t draw_size(size_t most) {
    if (one_in(4)) {
        const size_t edge = (size_t)STRIP_ROWS << random_below(6),
                     size = edge - 1 + random_below(3);
        if (size <= most) return size;
    }
    return 1 + random_below(1 + (most - 1) / ((size_t)1 << 2 * random_below(3)));
}

static size_t draw_group_size(size_t columns) {
    for (;;) {
        const size_t size = 32 * (1 + random_below(columns / 32));
        if (columns % size == 0) return size;
    }
}

static size_t rows_of(const layer_plan *plan, size_t which) {
    return which == OF_DOWN ? plan->config.d_model : plan->config.d_hidden;
}

static size_t columns_of(const layer_plan *plan, size_t which) {
    return rows_of(plan, which == OF_DOWN ? OF_UP : OF_DOWN);
}

void draw_sizes(layer_plan *plans, size_t count, size_t most) {
    size_t d_model = draw_size(most);
    for (const layer_plan *plan = plans; plan < plans + count; plan++)
        d_model = whole_blocks(plan->matrices[OF_GATE].type,
                               whole_blocks(plan->matrices[OF_UP].type, d_model));
    for (layer_plan *plan = plans; plan < plans + count; plan++) {
        plan->config.d_model = d_model;
        plan->config.d_hidden = whole_blocks(plan->matrices[OF_DOWN].type, draw_size(most));
        /* Then y can be x. */
        if (!has_matrix(plan, OF_DOWN) && d_model <= most && one_in(8))
            plan->config.d_hidden = d_model;
        for (size_t i = 0; i < MATRICES; i++)
            if (plan->matrices[i].type == SWIGLU_I8_GROUPED)
                plan->matrices[i].style.group_size = draw_group_size(columns_of(plan, i));
    }
}

size_t weights_in_plan(const layer_plan *plan) {
    const size_t matrices = 1 + has_matrix(plan, OF_GATE) + has_matrix(plan, OF_DOWN);
    return matrices * plan->config.d_model * plan->config.d_hidden;
}

bool is_wholly_packed(const layer_plan *plan) {
    for (size_t i = 0; i < MATRICES; i++)
        if (has_matrix(plan, i) && !plan->pack && !plan->matrices[i].lent) return false;
    return true;
}

void describe_plan(const layer_plan *plan, char *text, size_t size) {
    static const char *const forms[] = {[SWIGLU_GATED] = "gated",
                                        [SWIGLU_PLAIN] = "plain",
                                        [SWIGLU_GATED_UNIT] = "gated unit",
                                        [SWIGLU_PROJECTION] = "linear"};
    size_t used = strlen(text);
    snprintf(text + used, size - used, "; %s %zu x %zu, %s%s%s", forms[plan->config.form],
             plan->config.d_model, plan->config.d_hidden, plan->pack ? "packed" : "borrowed",
             plan->int8 ? ", int8" : "", plan->bf16 ? ", bf16" : "");
    for (size_t i = 0; i < MATRICES; i++) {
        const matrix_plan *matrix = &plan->matrices[i];
        if (!has_matrix(plan, i)) continue;
        used = strlen(text);
        snprintf(text + used, size - used, ", %s%s%s", matrix->lent ? "lent " : "",
                 matrix->style.transposed ? "transposed " : "", type_name(matrix->type));
    }
}

/* `desc` has the fields that a layer and a linear layer share, and the matrix as its `up`. */
static swiglu_linear *make_linear(const swiglu_layer_desc *desc, size_t rows, size_t columns,
                                  bool own_memory) {
    swiglu_linear_desc own = {.d_in = columns,
                              .d_out = rows,
                              .weight = desc->up,
                              .pack = desc->pack,
                              .int8_activations = desc->int8_activations,
                              .bf16_activations = desc->bf16_activations,
                              .normalize = desc->normalize,
                              .norm = desc->norm,
                              .threads = desc->threads,
                              .parallel_for = desc->parallel_for,
                              .pool = desc->pool,
                              .fast = desc->fast};
    if (own_memory) {
        assert_ok(swiglu_linear_bytes(&own, &own.memory_bytes));
        own.memory = guarded(own.memory_bytes);
    }
    swiglu_linear *linear = create_linear(&own);
    make_read_only(own.memory);
    return linear;
}

static frozen_layer make_frozen(const layer_plan *plan, swiglu_layer_desc desc) {
    if (plan->config.form == SWIGLU_PROJECTION)
        return (frozen_layer){.linear = make_linear(&desc, rows_of(plan, OF_UP),
                                                    columns_of(plan, OF_UP), plan->own_memory)};
    if (plan->own_memory) {
        assert_ok(swiglu_layer_bytes(&plan->config, &desc, &desc.memory_bytes));
        desc.memory = guarded(desc.memory_bytes);
    }
    swiglu_layer *layer = create_layer(&plan->config, &desc);
    make_read_only(desc.memory);
    return (frozen_layer){.layer = layer};
}

drawn_layer make_layer(const layer_plan *plan, swiglu_norm norm) {
    drawn_layer layer = {.reference.config = plan->config, .norm = norm};
    swiglu_layer_desc desc = {.pack = plan->pack && !plan->fast,
                              .int8_activations = plan->int8 && !plan->fast,
                              .bf16_activations = plan->bf16 && !plan->fast,
                              .normalize = norm.weight != NULL,
                              .norm = norm,
                              .fast = plan->fast};
    USE_THREADS(desc, plan->packers);
    if (norm.weight)
        desc.norm.weight = guarded_copy(norm.weight, plan->config.d_model * sizeof(float));
    swiglu_matrix *given[MATRICES] = {&desc.gate, &desc.up, &desc.down};
    projection *exact[MATRICES] = {&layer.reference.gate, &layer.reference.up,
                                   &layer.reference.down};
    for (size_t i = 0; i < MATRICES; i++) {
        if (!has_matrix(plan, i)) continue;
        const matrix_plan *matrix = &plan->matrices[i];
        const size_t rows = rows_of(plan, i), columns = columns_of(plan, i);
        *given[i] = random_matrix(matrix->type, rows, columns, matrix->style);
        given[i]->scale = matrix->scale;
        *exact[i] =
            decoded(given[i], rows, columns, is_quantised(matrix->type) ? plan->int8 : plan->bf16);
        if (!matrix->lent) continue;
        /* The lender's own arithmetic must not matter. */
        const bool fast = random_flag();
        layer.lenders[i] =
            make_linear(&(swiglu_layer_desc){.up = *given[i], .pack = !fast, .fast = fast}, rows,
                        columns, plan->own_memory);
        discard_matrix(given[i]);
        *given[i] = (swiglu_matrix){.packed = layer.lenders[i]};
    }
    layer.made = make_frozen(plan, desc);
    for (size_t i = 0; plan->pack && i < MATRICES; i++) discard_matrix(given[i]);
    if (plan->pack) make_inaccessible(desc.norm.weight);
    return layer;
}

void destroy_layer(const drawn_layer *layer) {
    swiglu_layer_destroy(layer->made.layer);
    swiglu_linear_destroy(layer->made.linear);
    for (size_t i = 0; i < MATRICES; i++) swiglu_linear_destroy(layer->lenders[i]);
}

forward_pass drawn_reference(const drawn_layer *layer, table x) {
    return reference_forward(&layer->reference,
                             layer->norm.weight ? reference_rmsnorm(&layer->norm, x) : x);
}
