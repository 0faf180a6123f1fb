/* The few plain lines that end a run. They are drawn from the report's rows. */
#ifndef BENCH_ANSWERS_H
#define BENCH_ANSWERS_H

#include "names.h"

/* Rows of that shape are then about this model, and not about a preset. */
void answer_for_model(struct preset model);

void report_answers(void);

#endif
