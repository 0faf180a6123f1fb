#include "adamw.h"

#include <math.h>

#include "../must.h"

#define BETA1 0.9
#define BETA2 0.99
#define EPSILON 1e-8f
#define WEIGHT_DECAY 0.1

adamw adamw_create(const model *net) {
    return (adamw){.mean = must_allocate(net->parameters, sizeof(float)),
                   .mean_square = must_allocate(net->parameters, sizeof(float))};
}

void adamw_destroy(adamw *optimizer) {
    free(optimizer->mean);
    free(optimizer->mean_square);
}

static double gradient_norm(const model *net) {
    double sum = 0;
    for (const tensor *t = net->tensors; t < net->tensors + net->tensor_count; t++)
        for (size_t i = 0; i < t->count; i++) sum += (double)t->gradient[i] * t->gradient[i];
    return sqrt(sum);
}

double adamw_step(adamw *optimizer, model *net, double learning_rate, double clip) {
    const double norm = gradient_norm(net), steps = (double)++optimizer->steps_taken;
    const float clipping = (float)fmin(clip / (norm + 1e-6), 1);
    const float rate = (float)(learning_rate / (1 - pow(BETA1, steps)));
    const float unbias = (float)(1 / sqrt(1 - pow(BETA2, steps)));

    float *mean = optimizer->mean, *mean_square = optimizer->mean_square;
    for (const tensor *t = net->tensors; t < net->tensors + net->tensor_count; t++) {
        const float kept = t->is_matrix ? (float)(1 - learning_rate * WEIGHT_DECAY) : 1;
        for (size_t i = 0; i < t->count; i++) {
            const float gradient = t->gradient[i] * clipping;
            mean[i] += (float)(1 - BETA1) * (gradient - mean[i]);
            mean_square[i] += (float)(1 - BETA2) * (gradient * gradient - mean_square[i]);
            t->value[i] =
                t->value[i] * kept - rate * mean[i] / (sqrtf(mean_square[i]) * unbias + EPSILON);
        }
        mean += t->count;
        mean_square += t->count;
    }
    return norm;
}
