/* AdamW with gradient clipping, as torch.optim.AdamW and clip_grad_norm_ define them. */
#ifndef TRAIN_ADAMW_H
#define TRAIN_ADAMW_H

#include "model.h"

typedef struct adamw {
    size_t steps_taken;
    float *mean, *mean_square; /* of each parameter's gradient */
} adamw;

adamw adamw_create(const model *net);
void adamw_destroy(adamw *optimizer);

/* Gives the gradient's norm before clipping. */
double adamw_step(adamw *optimizer, model *net, double learning_rate, double clip);

#endif
