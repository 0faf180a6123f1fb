/* A batch for a workload, with the right answer, and the turn that every contender shares. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "contenders/contender.h"

struct trial {
    const struct workload *workload;
    struct job job; /* its arrays hold the most tokens; set job.tokens for each cell */
    /* Every run takes the next copy of the weights, and the next experts, whoever ran last. */
    size_t turn;
    int32_t *first_chosen; /* the routing of turn 0 */
    double *expected;      /* of turn 0: [DISTINCT_TOKENS, d_model] */
};

/* One contender, loaded with the trial's workload. */
struct entrant {
    const struct contender *contender;
    bool is_peer;
    void *state;
    struct packing packing;
    struct trial *trial;
};

struct trial new_trial(const struct workload *workload, size_t most_tokens);
void free_trial(const struct trial *trial);

/* How many experts the job's tokens use between them; 1 for a dense layer. */
size_t trial_layers_read(const struct trial *trial);

/* Prepares the entrant for the trial's job, runs it once, and returns its relative error. */
double prepare_and_check(struct entrant *entrant);
double entrant_tolerance(const struct entrant *entrant);

/* A racer's `run`, for an entrant. */
void run_entrant(void *arg);

#endif
