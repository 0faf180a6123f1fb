/* From a query's softmax in each split to its output. */
#include <math.h>

#include "attend/job.h"

void swiglu_merge_splits(const attention_job *job, size_t token, size_t head,
                         const running_softmax *splits) {
    const size_t width = job->sides[VALUES].width;
    const float sink = job->given.sinks ? job->given.sinks[head] : -INFINITY;
    float top = sink, weights[MOST_SPLITS];
    for (size_t i = 0; i < job->splits; i++) top = splits[i].top > top ? splits[i].top : top;
    float total = job->given.sinks ? expf(sink - top) : 0;
    for (size_t i = 0; i < job->splits; i++) {
        weights[i] = splits[i].top == top ? 1 : expf(splits[i].top - top);
        total += weights[i] * splits[i].total;
    }
    float *y = job->y + token * job->y_stride + head * width;
    memset(y, 0, width * sizeof *y); /* adding to it also leaves no negative zero */
    for (size_t i = 0; total != 0 && i < job->splits; i++)
        active_kernels()->scale_rows(
            &(row_copy){.rows = 1, .width = width, .from = splits[i].sums, .to = y},
            weights[i] / total, true);
}
