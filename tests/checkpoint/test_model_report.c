/* The figures that swiglu-bench --model reports. Times need only be there. */
#include "json.h"
#include "layer.h"

#define MEASURE BENCH "--json --tokens 2 --seconds 0 --rounds 1 --rotate-mb 0 --threads 1 --model "

static json_object *report_of(outcome result) {
    json_object *report =
        json_parse((byte_span){(const uint8_t *)result.out, strlen(result.out)}, "the report");
    assert_that(report, "this is no JSON: %s", result.out);
    return report;
}

static double number(const json_object *row, const char *key) {
    const double value = json_number(json_member(row, key), NAN);
    assert_that(!isnan(value), "%s is missing", key);
    return value;
}

static const char *text(const json_object *row, const char *key) {
    const char *value = json_text(json_member(row, key));
    assert_that(value, "%s is missing", key);
    return value;
}

static const json_object *cost_of(const json_object *report, const char *type,
                                  const char *matrices) {
    for (size_t i = 0;; i++) {
        const json_object *row = json_element(json_member(report, "quantisation"), i);
        if (!row || (!strcmp(text(row, "type"), type) && !strcmp(text(row, "matrices"), matrices)))
            return row;
    }
}

/* Two columns are far larger than the rest, as in real models. */
static table write_outlying_rows(size_t count) {
    float *x = random_floats(count * D, 0.2f);
    for (size_t i = 0; i < count * D; i += D / 2) x[i] *= 40;
    write_file("x.f32", x, count * D * sizeof *x);
    return table_of(x, count, D, 0);
}

static forward_pass reference_pass(const stored_layer *layer, table x) {
    const reference_layer reference = reference_layer_of(&layer->config, &layer->weights);
    return reference_forward(&reference, x);
}

/* Of the second half of the rows, with the gate alone quantised. */
static double gate_error(stored_layer layer, swiglu_type type, table x) {
    const table exact = reference_pass(&layer, x).y;
    fixture rounding = new_fixture(NULL);
    float *gate = guarded_copy(layer.weights.gate, H * D * sizeof *gate);
    rounding.type = type;
    add_tensor(&rounding, "gate", MATRIX(H, D), gate);
    layer.weights.gate = gate;
    const table rounded = reference_pass(&layer, x).y;
    double error = 0, norm = 0;
    for (size_t i = x.rows / 2 * D; i < x.rows * D; i++) {
        error += square(rounded.at[i].value - exact.at[i].value);
        norm += square(exact.at[i].value);
    }
    return sqrt(error / norm);
}

static void assert_monitor(const json_object *row, table hidden) {
    const size_t count = hidden.rows * hidden.columns;
    double sum = 0, max = 0, near_zero = 0;
    for (size_t i = 0; i < count; i++) {
        const double magnitude = fabs(hidden.at[i].value);
        sum += magnitude;
        max = fmax(max, magnitude);
        near_zero += magnitude < 1e-3;
    }
    assert_near(number(row, "hidden_mean"), sum / count, 1e-4 * sum / count);
    assert_near(number(row, "hidden_max"), max, 1e-5 * max);
    assert_near(number(row, "hidden_near_zero"), near_zero / count, 1.5 / count);
}

TEST(a_float_layer_on_recorded_rows) {
    fixture file = new_fixture(NULL);
    const layer_names names = {
        .up = "w12", .down = "w3", .fused = true, .layout = SWIGLU_INTERLEAVED, .biases = true};
    const stored_layer layer = add_layer(&file, "quote\\\"d.0.", names);
    save(&file, "m.safetensors");
    const table x = write_outlying_rows(64);
    const outcome result = run(MEASURE "m.safetensors --layout interleaved --input x.f32");
    assert_holds(result.err, "32 recorded rows, calibrated on 32 others|no multiple of 256");
    json_object *report = report_of(result);
    assert_string_equal(text(json_member(report, "model"), "up_tensor"), "quote\"d.0.w12.weight");

    const json_object *gate = cost_of(report, "Q4_0", "gate"),
                      *all = cost_of(report, "Q4_0", "gate+up+down");
    assert_near(number(gate, "error"), gate_error(layer, SWIGLU_Q4_0, x), 1e-5);
    assert_near(number(gate, "weight_bytes"), H * D * 18 / 32.0 + 2 * H * D * 4, 0);
    assert_near(number(all, "share_of_bytes"), 18 / 128.0, 0);
    assert_true(number(all, "error") > number(gate, "error"));
    assert_true(number(gate, "calibrated_error") < 0.8 * number(gate, "error"));
    const json_object *down = cost_of(report, "Q8_0", "down");
    assert_true(number(down, "int8_error") > number(down, "error"));
    assert_null(cost_of(report, "Q4_K", "gate"));
    assert_int_equal(json_object_array_length(json_member(report, "quantisation_times")), 4);
    assert_monitor(json_element(json_member(report, "model_survey"), 0),
                   reference_pass(&layer, x).hidden);
    json_object_put(report);
}

TEST(every_layer_of_a_quantised_model_on_synthetic_rows) {
    fixture file = new_fixture("llama");
    file.type = SWIGLU_Q8_0;
    add_layer(&file, "blk.0.", gguf_names);
    add_layer(&file, "blk.1.", gguf_names);
    save(&file, "m.gguf");
    json_object *report = report_of(run(MEASURE "m.gguf"));
    const json_object *survey = json_member(report, "model_survey");
    assert_int_equal(json_object_array_length(survey), 2);
    assert_string_equal(text(json_element(survey, 0), "inputs"), "synthetic");
    assert_true(number(json_element(survey, 0), "inference_error") > 0);
    assert_true(number(json_element(survey, 0), "inference_error") < 16 * ROUNDOFF);
    assert_true(json_object_array_length(json_member(report, "inference")) >= 4);
    assert_null(json_member(report, "quantisation"));
    json_object_put(report);
}

TEST(one_row_is_measured_but_a_nan_is_not) {
    fixture file = new_fixture(NULL);
    add_layer(&file, "", (layer_names){.up = "fc1", .down = "fc2"});
    save(&file, "m.safetensors");
    write_outlying_rows(1);
    assert_holds(run(MEASURE "m.safetensors --input x.f32").err, "up+down|calibrated on 0 others");
    write_file("x.f32", guarded_floats(D), D * sizeof(float));
    assert_fails("row 0 of x.f32|nan", MEASURE "m.safetensors --input x.f32");
}

/* Finite inputs that overflow in the layer, and a name that is not all UTF-8. */
TEST(the_json_is_valid_for_any_number_and_name) {
    fixture file = new_fixture(NULL);
    add_layer(&file, "", (layer_names){.up = "fc1", .down = "fc2"});
    const char *name = "\t\xc3\xa9\xff\xed\xa0\x80\xf0\x9f\x98\x80\xe2.safetensors";
    save(&file, name);
    write_file("x.f32", random_floats(D, FLT_MAX), D * sizeof(float));
    json_object *report = report_of(run(MEASURE "'%s' --input x.f32; test $? = 1", name));
    const json_object *model = json_member(report, "model");
    assert_string_equal(text(model, "path"),
                        "\t\u00e9\ufffd\ufffd\ufffd\ufffd\U0001f600\ufffd.safetensors");
    assert_true(json_object_is_type(json_member(model, "d_model"), json_type_int));
    json_object *error = report;
    assert_true(json_object_object_get_ex(cost_of(report, "Q8_0", "up"), "error", &error));
    assert_null(error);
    json_object_put(report);
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(CASE(a_float_layer_on_recorded_rows),
                     CASE(every_layer_of_a_quantised_model_on_synthetic_rows),
                     CASE(one_row_is_measured_but_a_nan_is_not),
                     CASE(the_json_is_valid_for_any_number_and_name));
}
