/* One layer split over MPI ranks by its hidden units:
 *
 *     mpirun -n 3 example-split-mpi
 *
 * Every rank runs its share on the same tokens, and one MPI_Allreduce adds up the results. Each
 * then checks the sum against the unsplit layer. */
#include <math.h>
#include <mpi.h>

#include "must.h"
#include "random_matrix.h"

/* 47 blocks of 32 hidden units, so the shares are unequal. */
enum { TOKENS = 16, D_MODEL = 576, D_HIDDEN = 1504, OUTPUTS = TOKENS * D_MODEL };

static const swiglu_config config = {.d_model = D_MODEL, .d_hidden = D_HIDDEN};
static float x[OUTPUTS], y[OUTPUTS], unsplit[OUTPUTS], down_bias[D_MODEL];

static void run(const swiglu_config *shape, const swiglu_layer_desc *desc, float *output) {
    swiglu_layer *layer = NULL;
    must(swiglu_layer_create(shape, desc, &layer));
    must(swiglu_layer_run(layer,
                          &(swiglu_batch){.tokens = TOKENS, .x = x, .y = output, .threads = 1}));
    swiglu_layer_destroy(layer);
}

static double relative_error(void) {
    double error = 0, total = 0;
    for (size_t i = 0; i < OUTPUTS; i++) {
        error += pow(y[i] - unsplit[i], 2);
        total += pow(unsplit[i], 2);
    }
    return sqrt(error / total);
}

int main(int argc, char **argv) {
    int rank = 0, ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* An engine would map its checkpoint on every rank. Packing reads only the rank's share. */
    void *gate = random_matrix(SWIGLU_Q4_0, D_HIDDEN, D_MODEL, 1);
    void *up = random_matrix(SWIGLU_Q4_0, D_HIDDEN, D_MODEL, 2);
    void *down = random_matrix(SWIGLU_Q8_0, D_MODEL, D_HIDDEN, 3);
    must(swiglu_init_normal(D_MODEL, down_bias, 4, 0));
    must(swiglu_init_normal(OUTPUTS, x, 5, 1));
    const swiglu_layer_desc whole = {.gate = {.data = gate, .type = SWIGLU_Q4_0},
                                     .up = {.data = up, .type = SWIGLU_Q4_0},
                                     .down = {.data = down, .type = SWIGLU_Q8_0, .bias = down_bias},
                                     .pack = true,
                                     .threads = 1};

    swiglu_shard shard;
    must(swiglu_layer_shard(&config, &whole, (size_t)rank, (size_t)ranks, &shard));
    run(&shard.config, &shard.desc, y);
    MPI_Allreduce(MPI_IN_PLACE, y, OUTPUTS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

    /* Only the order of down's sum differs, and its rounding errors add up like a random walk. */
    run(&config, &whole, unsplit);
    const double error = relative_error(), tolerance = sqrt(D_HIDDEN) * 0x1p-24;
    printf("rank %d of %d: hidden units %zu to %zu; the sum is within %.1e of the unsplit layer\n",
           rank, ranks, shard.first_hidden, shard.first_hidden + shard.config.d_hidden - 1, error);

    free(gate);
    free(up);
    free(down);
    MPI_Finalize();
    return error <= tolerance ? 0 : 1;
}
