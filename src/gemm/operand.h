/* A matrix of weights as the products see it, and packing it. */
#ifndef SWIGLU_GEMM_OPERAND_H
#define SWIGLU_GEMM_OPERAND_H

#include "base/shares.h"
#include "formats/matrix.h"
#include "gemm/arithmetic.h"

typedef struct operand {
    swiglu_matrix view; /* if packed, its data are strips and its stride is from strip to strip */
    format format;      /* as the products see it: BF16 if compressed, whatever the view's type */
    size_t rows, depth;
    bool packed, compressed;      /* its layout. Only a packed matrix is compressed */
    const arithmetic *arithmetic; /* the one that its layer was described with */
} operand;

static inline operand operand_of(const swiglu_matrix *view, size_t rows, size_t depth) {
    return (operand){.view = *view,
                     .format = format_of(view->type),
                     .rows = rows,
                     .depth = depth,
                     .arithmetic = &swiglu_f32_arithmetic};
}

static inline arithmetic_options options_for(const operand *matrix, bool mixed_precision) {
    if (mixed_precision) return swiglu_mixed_options(&matrix->format, matrix->arithmetic);
    return (arithmetic_options){.few = matrix->arithmetic, .many = matrix->arithmetic};
}

static inline size_t packed_bytes(const operand *matrix) {
    return saturating_product(pieces(matrix->rows, STRIP),
                              strip_bytes(&matrix->format, matrix->depth));
}

/* Packs the whole matrix at `to`, and points it there. Gives how many of packed_bytes() it took. */
size_t swiglu_pack_operand(operand *matrix, uint8_t *to, const team *workers);

#endif
