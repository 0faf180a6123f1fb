/* The gaps that AddressSanitizer sees between a workspace's arrays. In that build, every test's
 * guarded buffers are also checked for poison that was left behind. */
#include "support/cases.h"

/* The library's own header names two things as the tests' do. */
#define bits_of library_bits_of
#define float_of library_float_of
#include "base/arena.h"

#ifndef TESTS_HAVE_ASAN

TEST(other_builds_have_no_gaps) {
    arena counted = {0};
    take(&counted, 1);
    take(&counted, CACHE_LINE);
    assert_int_equal(counted.used, 2 * CACHE_LINE);
}

int main(void) { return RUN_TESTS(CASE(other_builds_have_no_gaps)); }

#else

enum { D = 64, H = 9600, TOKENS = 3, TASKS = 3 };
enum { SUMS_BYTES = 16 * TOKENS * PANEL_ROWS * sizeof(float) }; /* an item has up to 16 panels */

/* How many stretches of exactly that length lie between poisoned bytes. */
static size_t arrays_of(size_t length, const uint8_t *memory, size_t bytes) {
    size_t count = 0;
    for (size_t i = 0, clean = 0; i < bytes; i++) {
        const bool poisoned = __asan_address_is_poisoned(memory + i);
        count += poisoned && clean == length;
        clean = poisoned ? 0 : clean + 1;
    }
    return count;
}

TEST(each_layout_moves_the_gaps_and_closing_removes_them) {
    enum { BYTES = 2047 };
    uint8_t *memory = guarded(BYTES);
    arena space;
    assert_ok(swiglu_open_arena(&space, memory, BYTES, "the test"));
    const size_t lengths[] = {1, 700, 64, 333};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        arena tile = space;
        uint8_t *first = take(&tile, lengths[i]), *second = take(&tile, lengths[i]);
        assert_true(__asan_region_is_poisoned(first, BYTES / 2) == first + lengths[i]);
        assert_true(__asan_region_is_poisoned(second, BYTES / 2) == second + lengths[i]);
        assert_true(__asan_address_is_poisoned(second - 1));
    }
    swiglu_close_arena(&space);
    assert_null(__asan_region_is_poisoned(memory, BYTES));
}

/* A pool that counts, in the midst of a call, the workspace's arrays of one length. */
typedef struct watcher {
    swiglu_batch batch;
    size_t length, found;
} watcher;

static void watch_and_run(void *pool, size_t n_tasks, swiglu_task fn, void *arg) {
    watcher *w = pool;
    w->found = arrays_of(w->length, w->batch.workspace, w->batch.workspace_bytes);
    backwards_for(NULL, n_tasks, fn, arg);
}

static void start_watching(watcher *w, size_t length) {
    *w = (watcher){random_batch(&(batch_case){.tokens = TOKENS}, D, D), length, 0};
    w->batch.threads = TASKS;
    w->batch.parallel_for = watch_and_run;
    w->batch.pool = w;
}

/* Large enough for its rounds to be shared out. */
static swiglu_layer *wide_layer(layer_case *c) {
    *c = uniform_layer(SWIGLU_F32, D, H, (layer_mode){.pack = true});
    c->own_memory = true;
    const swiglu_layer_desc desc = random_layer_desc(c);
    swiglu_layer *layer = create_layer(&c->config, &desc);
    assert_null(__asan_region_is_poisoned(desc.memory, desc.memory_bytes));
    return layer;
}

TEST(each_task_has_two_arrays_of_sums_of_its_own) {
    layer_case c;
    watcher w;
    const swiglu_layer *layer = wide_layer(&c);
    start_watching(&w, SUMS_BYTES);
    assert_ok(swiglu_layer_workspace_bytes(layer, &w.batch, &w.batch.workspace_bytes));
    w.batch.workspace = guarded(w.batch.workspace_bytes);
    assert_ok(swiglu_layer_run(layer, &w.batch));
    assert_int_equal(w.found, 2 * TASKS);

    const swiglu_layer_grads grads = {.dy = w.batch.y, .dx = guarded_floats(TOKENS * D)};
    w.found = 0;
    assert_ok(swiglu_layer_backward_workspace_bytes(layer, &w.batch, &w.batch.workspace_bytes));
    w.batch.workspace = guarded(w.batch.workspace_bytes);
    assert_ok(swiglu_layer_backward(layer, &w.batch, &grads));
    assert_int_equal(w.found, 2 * TASKS);
}

TEST(each_expert_has_an_input_of_its_own) {
    layer_case c;
    watcher w;
    swiglu_layer *layers[] = {wide_layer(&c), wide_layer(&c)};
    const swiglu_experts experts = random_routing(layers, 2, 2, TOKENS);
    start_watching(&w, TOKENS * 256 * sizeof(float)); /* x, padded to one slice */
    assert_ok(swiglu_experts_workspace_bytes(&experts, &w.batch, &w.batch.workspace_bytes));
    w.batch.workspace = guarded(w.batch.workspace_bytes);
    assert_ok(swiglu_experts_run(&experts, &w.batch));
    assert_int_equal(w.found, 2);
}

int main(void) {
    return RUN_TESTS(CASE(each_layout_moves_the_gaps_and_closing_removes_them),
                     CASE(each_task_has_two_arrays_of_sums_of_its_own),
                     CASE(each_expert_has_an_input_of_its_own));
}

#endif
