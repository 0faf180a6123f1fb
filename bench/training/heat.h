/* Several steps of one problem and batch size: checked, raced, and turned into rows. */
#ifndef BENCH_HEAT_H
#define BENCH_HEAT_H

#include "rows.h"
#include "training/step.h"

struct heat {
    size_t count;
    struct step *steps[MAX_RACERS];
    struct racer timed[MAX_RACERS];
    double errors[MAX_RACERS];
    struct ceilings ceilings;
};

/* If any result is wrong, it warns, times nothing and returns false. Free the heat either way. */
bool run_heat(const struct options *options, struct problem *problem, size_t tokens,
              const struct recipe *recipes, size_t count, struct heat *heat);
void free_heat(const struct heat *heat);

/* What ran, and its time, rates, memory and error. */
json_object *heat_row(const struct heat *heat, size_t index);

#endif
