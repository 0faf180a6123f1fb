/* stories260K, a real trained model, against what llama2.c computed from it. */
#include "support/program.h"

enum { VALUES = 64 * 64 };

static const char *const ways[] = {"", "--pack"};

TEST(layer_0_gives_the_recorded_outputs) {
    static const char *const files[] = {"ffn.safetensors", "model.gguf"};
    const float *expected = read_floats(STORIES "layer0-y.f32", VALUES);
    for (size_t i = 0; i < COUNT(files) * COUNT(ways); i++) {
        run(BENCH "--model '" STORIES "%s' %s --layer 0 --input '" STORIES
                  "layer0-x.f32' --output y",
            files[i / COUNT(ways)], ways[i % COUNT(ways)]);
        const float *y = read_floats("y", VALUES);
        double error = 0, norm = 0;
        for (size_t j = 0; j < VALUES; j++) {
            error += square((double)y[j] - expected[j]);
            norm += square(expected[j]);
        }
        assert_near(sqrt(error / norm), 0, 1e-5);
    }
}

TEST(greedy_decoding_gives_the_recorded_ids) {
    const char *expected = read_file(STORIES "greedy-ids.txt", NULL);
    for (size_t i = 0; i < COUNT(ways); i++)
        assert_string_equal(
            run(GENERATE "'" STORIES "model.gguf' --ids 1 --steps 64 --print-ids %s", ways[i]).out,
            expected);
    assert_string_equal(run(GENERATE "'" STORIES "model.gguf' --ids 1,403,407 --steps 3").out,
                        "Once upon a time,\n");
}

int main(void) {
    enter_scratch_folder();
    return RUN_TESTS(CASE(layer_0_gives_the_recorded_outputs),
                     CASE(greedy_decoding_gives_the_recorded_ids));
}
