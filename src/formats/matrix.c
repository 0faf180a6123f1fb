#include "formats/matrix.h"

static swiglu_status check_row(const char *name, swiglu_type type, size_t columns, size_t *bytes) {
    const format f = format_of(type);
    TRY(swiglu_check_type(name, type));
    if (columns % f.block_length != 0)
        return BAD_ARGUMENT("%s has %zu columns, but %s needs a multiple of %zu", name, columns,
                            f.name, f.block_length);
    if (source_bytes(&f, columns) > PTRDIFF_MAX)
        return FAIL(SWIGLU_ERROR_TOO_LARGE, "the size of %zu columns of %s overflows", columns,
                    f.name);
    *bytes = source_bytes(&f, columns);
    return SWIGLU_OK;
}

swiglu_status swiglu_row_bytes(swiglu_type type, size_t columns, size_t *bytes) {
    REQUIRE(bytes, "bytes");
    TRY(check_dimension("columns", columns));
    return check_row("the row", type, columns, bytes);
}

static swiglu_status check_group_scales(array_list *list, matrix_names names, size_t rows,
                                        size_t columns, swiglu_matrix *view) {
    const size_t group = view->group_size;
    if (view->type != SWIGLU_I8_GROUPED) {
        if (!view->scales && !view->scales_stride && !group) return SWIGLU_OK;
        return BAD_ARGUMENT("%s has scales, scales_stride or group_size set, but they mean nothing "
                            "to %s",
                            names.matrix, format_of(view->type).name);
    }
    if (group == 0 || group % PART != 0)
        return BAD_ARGUMENT("%s.group_size is %zu, but must be a multiple of %d", names.matrix,
                            group, PART);
    if (columns % group != 0)
        return BAD_ARGUMENT("%s has %zu columns, but its group_size needs a multiple of %zu",
                            names.matrix, columns, group);
    view->scales_stride = or_default(view->scales_stride, columns / group);
    return swiglu_check_array(
        list, floats(names.scales, view->scales, rows, columns / group, view->scales_stride, READ));
}

swiglu_status swiglu_check_bias(array_list *list, matrix_names names, size_t rows,
                                swiglu_matrix *view) {
    if (view->bias_stride && !view->bias)
        return BAD_ARGUMENT("%s_stride is %zu, but the bias is null", names.bias,
                            view->bias_stride);
    view->bias_stride = view->bias ? or_default(view->bias_stride, 1) : 0;
    return swiglu_check_array(list,
                              floats(names.bias, view->bias, rows, 1, view->bias_stride, OPTIONAL));
}

swiglu_status swiglu_check_matrix(array_list *list, matrix_names names, const swiglu_matrix *given,
                                  size_t rows, size_t columns, swiglu_matrix *out) {
    swiglu_matrix view = *given;
    const format f = format_of(view.type);
    if (view.transposed && is_quantised(&f))
        return BAD_ARGUMENT("%s.transposed is set, but %s is not a float type", names.matrix,
                            f.name);
    size_t row_bytes;
    TRY(check_row(names.matrix, view.type, view.transposed ? rows : columns, &row_bytes));
    view.row_stride_bytes = or_default(view.row_stride_bytes, row_bytes);
    TRY(swiglu_check_array(list, (array){names.matrix, view.data, view.transposed ? columns : rows,
                                         row_bytes, view.row_stride_bytes, 1, READ}));
    TRY(swiglu_check_bias(list, names, rows, &view));
    TRY(check_group_scales(list, names, rows, columns, &view));
    *out = view;
    return SWIGLU_OK;
}
