/* Checking a view of a matrix. */
#ifndef SWIGLU_FORMATS_MATRIX_H
#define SWIGLU_FORMATS_MATRIX_H

#include "base/check.h"
#include "formats/types.h"

/* What a matrix's arrays are called in messages. */
typedef struct matrix_names {
    const char *matrix, *bias, *scales, *packed;
} matrix_names;

#define MATRIX_NAMES(name) ((matrix_names){name, name ".bias", name ".scales", name ".packed"})

/* Refuses a type that this build lacks, and says what would work. */
swiglu_status swiglu_check_type(const char *owner, swiglu_type type);

/* Checks a view and adds its arrays to the list. `out` is the view with its strides filled in. */
swiglu_status swiglu_check_matrix(array_list *list, matrix_names names, const swiglu_matrix *given,
                                  size_t rows, size_t columns, swiglu_matrix *out);

/* The same for its bias alone. */
swiglu_status swiglu_check_bias(array_list *list, matrix_names names, size_t rows,
                                swiglu_matrix *view);

#endif
