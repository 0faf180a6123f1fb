#include "support/cases.h"

static void check_shards(const layer_case *c, size_t ranks, size_t block) {
    enum { TOKENS = 3 };
    describe_case("%s down, %zu hidden, %zu ranks", type_name(c->down), c->config.d_hidden, ranks);
    const size_t d = c->config.d_model, blocks = c->config.d_hidden / block;
    const swiglu_layer_desc desc = random_layer_desc(c);
    const swiglu_batch batch =
        random_batch(&(batch_case){.tokens = TOKENS, .accumulate = true}, d, d);
    const table expected = expected_output(
        &batch, layer_reference(&c->config, &desc, table_of(batch.x, TOKENS, d, 0)).y);
    size_t covered = 0;
    for (size_t rank = 0; rank < ranks; rank++) {
        swiglu_shard shard;
        assert_ok(swiglu_layer_shard(&c->config, &desc, rank, ranks, &shard));
        assert_int_equal(shard.first_hidden, covered);
        assert_int_equal(shard.config.d_hidden % block, 0);
        assert_in_range(shard.config.d_hidden / block, blocks / ranks,
                        (blocks + ranks - 1) / ranks);
        assert_ptr_equal(shard.desc.down.bias, rank == 0 ? desc.down.bias : NULL);
        assert_null(shard.desc.memory);
        covered += shard.config.d_hidden;

        swiglu_layer *layer = create_layer(&shard.config, &shard.desc);
        assert_ok(swiglu_layer_run(layer, &batch));
        swiglu_layer_destroy(layer);
    }
    assert_int_equal(covered, c->config.d_hidden);
    assert_matches(batch.y, 0, expected);
    release_guarded();
}

TEST(ranks_add_up_to_the_layer_for_every_down_type) {
    for (size_t t = 0; t < TYPES; t++)
        for (size_t ranks = 1; ranks <= 3; ranks++) {
            const size_t block = types[t] == SWIGLU_I8_GROUPED ? 64 : whole_blocks(types[t], 1);
            const swiglu_type input_type = whole_blocks(types[t], 1) > 64 ? SWIGLU_F32 : types[t];
            check_shards(
                &(layer_case){.config = {.d_model = 64, .d_hidden = block == 1 ? 101 : 4 * block},
                              .gate = input_type,
                              .up = input_type,
                              .down = types[t],
                              .style = {.bias = true, .padding = ranks % 2, .group_size = 64},
                              .mode = mode_number((t + ranks) % modes_for(types[t])),
                              .normalize = ranks == 2,
                              .own_memory = ranks == 3},
                ranks, block);
        }
}

TEST(a_split_keeps_groups_whole) {
    const size_t groups[] = {96, 160, 512};
    for (size_t i = 0; i < 4 * COUNT(groups); i++) {
        const size_t group = groups[i / 4];
        check_shards(&(layer_case){.config = {.d_model = 64, .d_hidden = 3 * group},
                                   .down = SWIGLU_I8_GROUPED,
                                   .style = {.group_size = group, .padding = i % 3},
                                   .mode = mode_number(i)},
                     2, group);
    }
}

TEST(plain_and_transposed_layers_split_too) {
    layer_case c = uniform_layer(SWIGLU_BF16, 20, 50, (layer_mode){.pack = true});
    c.style = (matrix_style){.bias = true, .transposed = true};
    check_shards(&c, 3, 1);
    c.config.form = SWIGLU_PLAIN;
    check_shards(&c, 50, 1);
}

int main(void) {
    return RUN_TESTS(CASE(ranks_add_up_to_the_layer_for_every_down_type),
                     CASE(a_split_keeps_groups_whole), CASE(plain_and_transposed_layers_split_too));
}
