/* A matrix of weights as the products see it, and packing it. */
#ifndef SWIGLU_GEMM_OPERAND_H
#define SWIGLU_GEMM_OPERAND_H

#include "base/shares.h"
#include "formats/matrix.h"
#include "targets/dispatch.h"

/* What a product's input is rounded to. */
typedef enum input_kind {
    F32_INPUT,
    BF16_IN_F32_INPUT, /* for CPUs with no bf16 kernels. The bits are those of BF16_INPUT */
    BF16_INPUT,
    INT8_INPUT
} input_kind;

typedef struct operand {
    swiglu_matrix view; /* if packed, its data are strips and its stride is from strip to strip */
    format format;      /* as the products see it: BF16 if compressed, whatever the view's type */
    size_t rows, depth;
    bool packed, compressed; /* its layout. Only a packed matrix is compressed */
    input_kind input;
} operand;

static inline operand operand_of(const swiglu_matrix *view, size_t rows, size_t depth) {
    return (operand){.view = *view, .format = format_of(view->type), .rows = rows, .depth = depth};
}

/* The kernels that multiply a matrix by its kind of input. */
static inline const products *products_for(const operand *matrix) {
    const isa *level = swiglu_active_isa();
    if (matrix->input == BF16_INPUT) return level->bf16;
    if (matrix->input != INT8_INPUT) return &kernels_for(&matrix->format)->by_f32;
    const codebook_kernels *faster = codebook_kernels_for(&matrix->format);
    return faster ? &faster->by_int8 : &level->int8->types[matrix->format.index];
}

static inline size_t packed_bytes(const operand *matrix) {
    return saturating_product(pieces(matrix->rows, STRIP),
                              strip_bytes(&matrix->format, matrix->depth));
}

/* Packs the whole matrix at `to`, and points it there. Gives how many of packed_bytes() it took. */
size_t swiglu_pack_operand(operand *matrix, uint8_t *to, const team *workers);

#endif
