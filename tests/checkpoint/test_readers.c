/* The readers on damaged files, which end at a guard page. */
#include "checkpoint.h"
#include "json.h"
#include "layers.h"
#include "refusal.h"
#include "support/model_file.h"

#include <stdlib.h>

static fixture small_model(void) {
    fixture file = new_fixture("llama");
    add_texts(&file, "words", 2, (const char *[]){"one", "three"});
    add_numbers(&file, "numbers", 2, (int32_t[]){-7, 9});
    add_random(&file, "0.w12.weight", MATRIX(4, 3));
    add_random(&file, "0.w3.weight", MATRIX(3, 2));
    return file;
}

static bool opens(const uint8_t *data, size_t size) {
    checkpoint model = {0};
    site_list sites = {0};
    const bool ok = checkpoint_add(&model, (byte_span){data, size}) && checkpoint_finish(&model) &&
                    sites_find(&model, &sites);
    sites_free(&sites);
    checkpoint_close(&model);
    return ok;
}

static void assert_rejected(buffer bytes, const char *phrases) {
    assert_false(opens(guarded_copy(bytes.data, bytes.size), bytes.size));
    assert_holds(last_refusal(), phrases);
}

TEST(every_truncation_is_called_one) {
    const fixture file = small_model();
    const buffer formats[] = {as_gguf(&file), as_safetensors(&file, 0)};
    for (size_t f = 0; f < COUNT(formats); f++) {
        const buffer whole = formats[f];
        uint8_t *end = (uint8_t *)guarded(whole.size) + whole.size;
        for (size_t size = 1; size <= whole.size; size++) {
            describe_case("format %zu, %zu of %zu bytes", f, size, whole.size);
            assert_int_equal(opens(memcpy(end - size, whole.data, size), size), size == whole.size);
            if (size < whole.size) assert_holds(last_refusal(), "truncated");
        }
    }
}

TEST(gguf_values_are_read_back) {
    const fixture file = small_model();
    const buffer bytes = as_gguf(&file);
    gguf_metadata metadata;
    tensor_table tensors = {0};
    assert_true(gguf_parse((byte_span){bytes.data, bytes.size}, &metadata, &tensors));
    assert_near(gguf_number_at(gguf_find(&metadata, "numbers"), 0, 0), -7, 0);
    assert_near(gguf_number_at(gguf_find(&metadata, "numbers"), 2, 42), 42, 0);
    assert_near(gguf_number_at(gguf_find(&metadata, "words"), 0, 42), 42, 0);
    size_t count = 0;
    assert_null(gguf_strings(&metadata, "numbers", &count));
    gguf_string *words = gguf_strings(&metadata, "words", &count);
    assert_true(count == 2 && gguf_text_is(words[1], "three"));
    assert_string_equal(tensor_shape_text(&tensors.items[0]).text, "[4, 3]");
    free(words);
    tensor_table_free(&tensors);
    gguf_metadata_free(&metadata);
}

/* Overwrites the field that lies `offset` bytes after a landmark. */
static buffer patched(const char *landmark, size_t offset, uint64_t value, size_t width) {
    const fixture file = small_model();
    const buffer bytes = as_gguf(&file);
    uint8_t *at = bytes.data;
    while (memcmp(at, landmark, strlen(landmark)) != 0) at++;
    memcpy(at + strlen(landmark) + offset, &value, width);
    return bytes;
}

TEST(gguf_faults_and_limits) {
    assert_rejected(patched("GGUF", 0, 1, 4), "version 1");
    assert_rejected(patched("GGUF", 0, 3 << 24, 4), "big-endian");
    assert_rejected(patched("GGUF", 4, TENSOR_MAX_COUNT + 1, 8),
                    "1048577 tensors|limit is 1048576");
    assert_rejected(patched("GGUF", 12, UINT64_MAX, 8), "keys|limit is 65536");
    assert_rejected(patched("GGUF", 20, UINT64_MAX, 8), "truncated");
    assert_rejected(patched("words", 0, 13, 4), "words|unknown value type 13");
    assert_rejected(patched("words", 4, 9, 4), "words|nested");
    assert_rejected(patched("words", 8, GGUF_MAX_STRINGS + 1, 8), "strings|limit is 16777216");
    assert_rejected(patched("numbers", 8, UINT64_C(1) << 62, 8), "truncated");
    assert_rejected(patched("w12.weight", 0, 5, 4), "5 dimensions|limit is 4");
    assert_rejected(patched("w12.weight", 4, UINT64_C(1) << 62, 8), "w12|overflows");
    assert_rejected(patched("w12.weight", 20, SWIGLU_Q4_K, 4), "rows of 3|Q4_K|256");
    assert_rejected(patched("w12.weight", 20, SWIGLU_I8_GROUPED, 4), "invalid type 1000");
    assert_rejected(patched("w12.weight", 24, 4, 8), "offset 4|multiple of 32");
    assert_rejected(patched("w12.weight", 24, UINT64_MAX - 31, 8), "truncated");
    assert_rejected(patched("0.w12", 0, 0, 1), "zero byte");

    fixture file = small_model();
    add_random(&file, "0.w3.weight", VECTOR(1));
    assert_rejected(as_gguf(&file), "0.w3.weight appears twice");
    char name[TENSOR_MAX_NAME + 2] = {0};
    add_random(&file, memset(name, 'n', sizeof name - 1), VECTOR(1));
    assert_rejected(as_gguf(&file), "513 bytes|limit is 512");
    add_number(&file, "general.alignment", 0);
    assert_rejected(as_gguf(&file), "alignment is 0");
}

static buffer with_header(const char *header, uint64_t length) {
    const buffer bytes = {guarded(8 + length + 16), 8 + length + 16};
    memcpy(bytes.data, &length, 8);
    for (size_t i = 0; header[i]; i++) bytes.data[8 + i] = (uint8_t)header[i];
    return bytes;
}

#define TENSOR(shape, offsets)                                                                     \
    "{\"t\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}}"

TEST(safetensors_faults_and_limits) {
    static const char *const cases[][2] = {
        {"{\"t\":1,", "not valid JSON"},
        {"{} {}", "not valid JSON"},
        {"{}", "no tensors"},
        {"{\"t\\u001b\":[]}", "tensor t? has no dtype"},
        {TENSOR("[-1]", "[0,4]"), "shape of tensor t"},
        {TENSOR("[0.5]", "[0,4]"), "shape of tensor t"},
        {TENSOR("[1e300]", "[0,4]"), "shape of tensor t"},
        {TENSOR("[1,1,1,1,1,1,1,1,1]", "[0,4]"), "at most 8"},
        {TENSOR("[4294967296,4294967296]", "[0,0]"), "overflows"},
        {TENSOR("[1]", "[4,0]"), "data_offsets"},
        {TENSOR("[1]", "[0]"), "data_offsets"},
        {TENSOR("[3]", "[0,8]"), "has 8 bytes|F32 [3] needs 12"},
        {TENSOR("[1]", "[16,20]"), "truncated"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_rejected(with_header(cases[i][0], strlen(cases[i][0])), cases[i][1]);
    const buffer huge = with_header("{", JSON_MAX_BYTES + 1);
    assert_false(opens(huge.data, huge.size));
    assert_holds(last_refusal(), "limit is 67108864");
}

int main(void) {
    return RUN_TESTS(CASE(every_truncation_is_called_one), CASE(gguf_values_are_read_back),
                     CASE(gguf_faults_and_limits), CASE(safetensors_faults_and_limits));
}
