/* The table of kernels, and the one place that chooses among them. */
#ifndef SWIGLU_GEMM_PLAN_H
#define SWIGLU_GEMM_PLAN_H

#include "gemm/panel.h"

/* What a kernel is handed. */
typedef enum kernel_source {
    FROM_STRIPS,      /* a slice of packed strips, which every layout can give */
    FROM_LONG_STRIPS, /* the same, or packed strips over their whole depth, which it prefetches */
    FROM_COMPRESSED_STRIPS, /* a slice of compressed strips, as they lie */
    FROM_BF16_STRIPS,       /* up to AMX_DEPTH columns of any layout and type, as strips of bf16 */
    FROM_ROWS               /* the caller's rows, as they lie. It adds up in an order of its own */
} kernel_source;

/* What a kernel can take. The instruction set must also have it for the weights' type and the
 * arithmetic. A limit of 0 is none. */
typedef struct kernel_entry {
    const char *name;
    kernel_source source;
    size_t strips; /* the panel's must be a multiple of these, on every instruction set */
    size_t tokens; /* the most in the whole input */
    size_t inputs; /* the most tokens times columns */
    size_t least_depth;
} kernel_entry;

extern const kernel_entry swiglu_kernels[KERNEL_COUNT];

bool swiglu_kernel_takes(kernel_id kernel, const panel_product *product);

/* How to multiply one panel. */
typedef struct product_plan {
    kernel_id kernel;
    size_t height; /* rows that the kernel is given at a time: PANEL, or STRIP */
    /* How many bytes to prefetch ahead in each packed strip, or in each borrowed row. For borrowed
     * rows that are packed on the way, it is each row's share of a window. With 0, nothing is
     * prefetched. */
    size_t lead;
    cache_level level;
    bool across_pages; /* whether INT8_ROWS prefetches its one stream as four */
} product_plan;

product_plan swiglu_choose_plan(const panel_product *product, const tuning *row);

/* swiglu_multiply_panel by any plan whose kernel takes the panel's rows, `height` at a time. */
void swiglu_multiply_by_plan(product_plan plan, const panel_product *product,
                             panel_scratch *scratch);

#endif
