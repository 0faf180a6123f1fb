/* What can go wrong around AMX. The OS's permission and the library's verdict last as long as a
 * process, so each case runs in a child, and the parent never uses AMX. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os.h"
#include "emulator.h"
#include "simd/amx.h"
#include "support/cases.h"

enum { WIDTH = 64, FEW = 4, MANY = 40, EXITED_WRONGLY = -1 };

/* Gives the signal that ended the child, or 0 if `body` returned true. */
static int fate_of(bool (*body)(void)) {
    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGILL, SIG_DFL);
        install_amx_handler();
        _exit(!body());
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status)) return WTERMSIG(status);
    return status == 0 ? 0 : EXITED_WRONGLY;
}

static swiglu_linear *new_linear(void) {
    const swiglu_matrix weight = random_matrix(SWIGLU_F32, WIDTH, WIDTH, (matrix_style){0});
    return create_linear(&(swiglu_linear_desc){
        .d_in = WIDTH, .d_out = WIDTH, .weight = weight, .pack = true, .threads = 1});
}

static const float *outputs(const swiglu_linear *linear, size_t tokens, bool mixed_precision) {
    seed_random(2);
    const swiglu_batch batch = {.tokens = tokens,
                                .x = random_floats(tokens * WIDTH, 1),
                                .y = guarded_floats(tokens * WIDTH),
                                .threads = 1,
                                .mixed_precision = mixed_precision};
    assert_ok(swiglu_linear_run(linear, &batch));
    return batch.y;
}

/* f32 weights give other bits only if they were rounded. */
static bool long_batch_runs_on_amx(void) {
    const swiglu_linear *linear = new_linear();
    return memcmp(outputs(linear, MANY, true), outputs(linear, MANY, false),
                  MANY * WIDTH * sizeof(float)) != 0;
}

static bool is_named_amx(void) { return strcmp(swiglu_isa(), "avx512-amx") == 0; }

/* ---- The library ---- */

static bool asks_once_and_late(void) {
    const swiglu_linear *linear = new_linear();
    const swiglu_batch batch = {.tokens = MANY, .mixed_precision = true};
    assert_true(is_named_amx());
    assert_ok(swiglu_linear_workspace_bytes(linear, &batch, &(size_t){0}));
    assert_int_equal(swiglu_linear_run(linear, &batch), SWIGLU_ERROR_ARGUMENT);
    outputs(linear, MANY, false);
    outputs(linear, FEW, true);
    assert_int_equal(amx_host.requests, 0);
    assert_true(long_batch_runs_on_amx());
    outputs(linear, MANY, true);
    return amx_host.requests == 1 && is_named_amx();
}

TEST(the_os_is_asked_when_a_run_first_wants_amx) {
    assert_int_equal(fate_of(asks_once_and_late), 0);
}

static bool falls_back_for_good(void) {
    for (int run = 0; run < 2; run++) assert_false(long_batch_runs_on_amx());
    return amx_host.requests == 1 && strcmp(swiglu_isa(), "avx2") == 0;
}

static bool survives_a_refusal(void) {
    amx_host.refuses_permission = true;
    return falls_back_for_good();
}

TEST(a_refusal_means_no_amx) { assert_int_equal(fate_of(survives_a_refusal), 0); }

static bool survives_wrong_sums(void) {
    amx_host.multiplies_wrongly = true;
    return falls_back_for_good();
}

TEST(a_wrong_trial_means_no_amx) {
    if (cpu_has_amx()) skip();
    assert_int_equal(fate_of(survives_wrong_sums), 0);
}

typedef struct shapes {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} shapes;

/* As ggml's are, they are not all whole registers. 0 += 1 times 2 is a valid product. */
static const shapes others = {.palette = 1, .bytes = {64, 32, 64}, .rows = {16, 16, 8}};

static bool has_shapes(const shapes *expected) {
    shapes found;
    memset(&found, 0xff, sizeof found);
    amx_store_shapes(&found);
    return memcmp(&found, expected, sizeof found) == 0;
}

static void take_shapes(shapes wanted) {
    assert_true(swiglu_os_allow_amx());
    amx_load_shapes(&wanted);
}

static bool keeps_anothers_shapes(void) {
    take_shapes(others);
    assert_true(long_batch_runs_on_amx());
    AMX_MULTIPLY(0, 1, 2);
    return has_shapes(&others);
}

static bool leaves_no_shapes(void) { return long_batch_runs_on_amx() && has_shapes(&(shapes){0}); }

TEST(a_thread_keeps_the_shapes_that_it_had) {
    assert_int_equal(fate_of(keeps_anothers_shapes), 0);
    assert_int_equal(fate_of(leaves_no_shapes), 0);
}

/* ---- Planted faults, which show that the tests above could fail ---- */

static bool multiplies_rightly(void) {
    take_shapes(others);
    AMX_LOAD(1, guarded(15 * AMX_ROW_BYTES + 32), AMX_ROW_BYTES);
    AMX_MULTIPLY(0, 1, 2);
    return true;
}

static bool never_asks(void) {
    amx_load_shapes(&others);
    AMX_ZERO(0);
    return true;
}

static bool releases_anothers_shapes(void) {
    take_shapes(others);
    amx_release();
    AMX_MULTIPLY(0, 1, 2);
    return true;
}

/* What is left when a compiler deletes the stores before the instruction. */
static bool loads_unwritten_shapes(void) {
    amx_load_shapes(guarded(sizeof(shapes)));
    return true;
}

static bool sets_a_reserved_byte(void) {
    take_shapes((shapes){.palette = 1, .reserved[5] = 1});
    return true;
}

static bool shapes_a_ninth_register(void) {
    take_shapes((shapes){.palette = 1, .bytes[8] = 64, .rows[8] = 16});
    return true;
}

static bool multiplies_unfit_shapes(void) {
    take_shapes(others);
    AMX_MULTIPLY(0, 2, 1);
    return true;
}

static bool reads_past_a_ragged_end(void) {
    take_shapes(others);
    AMX_LOAD(0, guarded(15 * AMX_ROW_BYTES), AMX_ROW_BYTES);
    return true;
}

TEST(misuse_faults_as_on_the_hardware) {
    assert_int_equal(fate_of(multiplies_rightly), 0);
    assert_int_equal(fate_of(never_asks), SIGILL);
    assert_int_equal(fate_of(releases_anothers_shapes), SIGILL);
    assert_int_equal(fate_of(loads_unwritten_shapes), SIGSEGV);
    assert_int_equal(fate_of(sets_a_reserved_byte), SIGSEGV);
    assert_int_equal(fate_of(shapes_a_ninth_register), SIGSEGV);
    assert_int_equal(fate_of(multiplies_unfit_shapes), SIGILL);
    assert_int_equal(fate_of(reads_past_a_ragged_end), SIGSEGV);
}

int main(void) {
    return RUN_TESTS(CASE(the_os_is_asked_when_a_run_first_wants_amx), CASE(a_refusal_means_no_amx),
                     CASE(a_wrong_trial_means_no_amx), CASE(a_thread_keeps_the_shapes_that_it_had),
                     CASE(misuse_faults_as_on_the_hardware));
}
