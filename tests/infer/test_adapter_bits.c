/* What must not change a bit, with adapters and in backward. */
#include <fenv.h>

#include "support/adapter_case.h"

/* Several spans of A's columns, and enough tokens for the products to cut them. */
enum { D = 32, H = 544, TOKENS = 67 };

static const swiglu_config config = {.d_model = D, .d_hidden = H};
static const ranks some_ranks = {16, 3, 20};

static swiglu_layer *layer_in_mode(layer_mode mode) {
    layer_case c = uniform_layer(SWIGLU_Q4_0, D, H, mode);
    c.normalize = c.own_memory = true;
    const swiglu_layer_desc desc = random_layer_desc(&c);
    return create_layer(&config, &desc);
}

TEST(a_packed_layer_gives_a_token_the_same_bits_in_any_batch) {
    static const size_t batches[] = {1, 2, 4, 7, TOKENS};
    for (size_t rounds = 0; rounds < 2; rounds++) {
        const swiglu_layer *layer = layer_in_mode((layer_mode){true, rounds});
        const swiglu_adapters adapters = random_adapters(&config, some_ranks);
        swiglu_batch whole = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
        whole.adapters = &adapters;
        assert_ok(swiglu_layer_run(layer, &whole));
        for (size_t i = 0; i < COUNT(batches); i++) {
            const size_t skipped = (TOKENS - batches[i]) * D;
            swiglu_batch part = {.tokens = batches[i], .adapters = &adapters};
            part.x = part.y = guarded_copy(whole.x + skipped, batches[i] * D * sizeof(float));
            USE_THREADS(part, (threading)(i % THREADINGS));
            assert_ok(swiglu_layer_run(layer, &part));
            assert_same_bits(part.y, whole.y + skipped, batches[i] * D);
        }
    }
}

static void assert_same_grads(const swiglu_layer_grads *a, const swiglu_layer_grads *b) {
    assert_same_bits(a->dx, b->dx, (size_t)TOKENS * D);
    assert_same_bits(a->gate.a, b->gate.a, some_ranks.gate * D);
    assert_same_bits(a->gate.b, b->gate.b, some_ranks.gate * H);
    assert_same_bits(a->up.a, b->up.a, some_ranks.up * D);
    assert_same_bits(a->up.b, b->up.b, some_ranks.up * H);
    assert_same_bits(a->down.a, b->down.a, some_ranks.down * H);
    assert_same_bits(a->down.b, b->down.b, some_ranks.down * D);
}

TEST(gradients_depend_on_neither_threads_nor_saving_nor_the_rounding_mode) {
    for (size_t fast = 0; fast < 2; fast++) {
        const swiglu_layer *layer = layer_in_mode((layer_mode){fast, fast});
        const swiglu_adapters adapters = random_adapters(&config, some_ranks);
        swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS, .scale = 0.3f}, D, D);
        batch.adapters = &adapters;
        const swiglu_layer_grads first = new_layer_grads(&config, &batch);
        assert_ok(swiglu_layer_backward(layer, &batch, &first));
        for (size_t saves = 0; saves < 2; saves++) {
            swiglu_layer_grads again = new_layer_grads(&config, &batch);
            again.dy = first.dy;
            USE_THREADS(batch, saves ? POOL_OF_FOUR : MANY_TASKS_IN_TURN);
            if (saves) {
                assert_ok(swiglu_saved_bytes(&config, TOKENS, &batch.saved_bytes));
                batch.saved = guarded(batch.saved_bytes);
                assert_ok(swiglu_layer_run(layer, &batch));
            }
            fesetround(FE_UPWARD);
            const swiglu_status status = swiglu_layer_backward(layer, &batch, &again);
            fesetround(FE_TONEAREST);
            assert_ok(status);
            assert_same_grads(&again, &first);
        }
    }
}

TEST(saving_needs_no_adapters) {
    const swiglu_layer *layer = layer_in_mode((layer_mode){0});
    swiglu_batch batch = random_batch(&(batch_case){.tokens = TOKENS}, D, D);
    const swiglu_layer_grads recomputed = {random_floats(TOKENS * D, 1),
                                           .dx = guarded_floats(TOKENS * D)};
    const swiglu_layer_grads from_saved = {recomputed.dy, .dx = guarded_floats(TOKENS * D)};
    assert_ok(swiglu_layer_backward(layer, &batch, &recomputed));
    assert_ok(swiglu_saved_bytes(&config, TOKENS, &batch.saved_bytes));
    batch.saved = guarded(batch.saved_bytes);
    assert_ok(swiglu_layer_run(layer, &batch));
    assert_ok(swiglu_layer_backward(layer, &batch, &from_saved));
    assert_same_bits(from_saved.dx, recomputed.dx, TOKENS * D);

    /* Gate and up values of 0 pass no gradient, so this shows that they are read. */
    memset(batch.saved, 0, batch.saved_bytes);
    assert_ok(swiglu_layer_backward(layer, &batch, &from_saved));
    for (size_t i = 0; i < TOKENS * D; i++) assert_near(from_saved.dx[i], 0, 0);
}

TEST(no_tokens_give_zeros_or_add_nothing) {
    const swiglu_layer *layer = layer_in_mode((layer_mode){0});
    const swiglu_adapters adapters = random_adapters(&config, (ranks){.down = 1});
    const swiglu_batch batch = {.adapters = &adapters};
    swiglu_layer_grads grads = {.down = new_adapter_grads(&adapters.down, D, H, true),
                                .accumulate = true};
    const uint64_t before = guarded_checksum();
    assert_ok(swiglu_layer_run(layer, &batch));
    assert_ok(swiglu_layer_backward(layer, &batch, &grads));
    assert_true(guarded_checksum() == before);
    grads.accumulate = false;
    assert_ok(swiglu_layer_backward(layer, &batch, &grads));
    assert_same_bits(grads.down.a, temporary(H * sizeof(float)), H);
    assert_same_bits(grads.down.b, temporary(D * sizeof(float)), D);
}

static size_t backward_bytes(const swiglu_layer *layer, size_t tokens, ranks r) {
    const swiglu_adapters only_ranks = {.gate.rank = r.gate, .up.rank = r.up, .down.rank = r.down};
    const swiglu_batch batch = {.tokens = tokens, .threads = 1, .adapters = &only_ranks};
    size_t forward, backward;
    assert_ok(swiglu_layer_workspace_bytes(layer, &batch, &forward));
    assert_ok(swiglu_layer_backward_workspace_bytes(layer, &batch, &backward));
    assert_true(backward >= forward);
    return backward;
}

TEST(the_workspace_is_flat_and_serves_smaller_calls) {
    const swiglu_layer *layer = layer_in_mode((layer_mode){true, true});
    const size_t most = backward_bytes(layer, 512, (ranks){900, 900, 900});
    assert_int_equal(backward_bytes(layer, 1 << 20, (ranks){900, 900, 900}), most);
    assert_true(backward_bytes(layer, 255, (ranks){900, 900, 900}) <= most);
    assert_true(backward_bytes(layer, 512, (ranks){0, 900, 899}) <= most);
}

int main(void) {
    return RUN_TESTS(CASE(a_packed_layer_gives_a_token_the_same_bits_in_any_batch),
                     CASE(gradients_depend_on_neither_threads_nor_saving_nor_the_rounding_mode),
                     CASE(saving_needs_no_adapters), CASE(no_tokens_give_zeros_or_add_nothing),
                     CASE(the_workspace_is_flat_and_serves_smaller_calls));
}
