/* Describing weight types, and checking views of matrices. */
#include "formats/types.h"

/* The rest of GGUF's ids, so that a refusal can name them. */
static const char *const unsupported_names[] = {
    [9] = "Q8_1",    [10] = "Q2_K",    [11] = "Q3_K",  [15] = "Q8_K",   [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",
    [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",    [25] = "I16",    [26] = "I32",
    [27] = "I64",    [28] = "F64",     [29] = "IQ1_M", [34] = "TQ1_0",  [35] = "TQ2_0",
    [40] = "NVFP4",  [41] = "Q1_0",    [42] = "Q2_0"};

swiglu_type_info swiglu_describe_type(swiglu_type type) {
    const format f = format_of(type);
    if (!f.name) {
        const bool listed = (unsigned)type < sizeof unsupported_names / sizeof *unsupported_names;
        return (swiglu_type_info){.name = listed ? unsupported_names[type] : NULL};
    }
    return (swiglu_type_info){.name = f.name,
                              .supported = true,
                              .encodable = f.coding == NOT_CODED || type == SWIGLU_Q8_0 ||
                                           type == SWIGLU_Q4_0 || type == SWIGLU_Q4_K,
                              .block_length = f.block_length,
                              .block_bytes = f.block_bytes};
}

static swiglu_status check_row(const char *name, swiglu_type type, size_t columns, size_t *bytes) {
    const format f = format_of(type);
    if (!f.name) {
        const char *type_name = swiglu_describe_type(type).name;
        return FAIL(SWIGLU_ERROR_UNSUPPORTED, "%s has type %s (%d), which is not supported", name,
                    type_name ? type_name : "unknown", (int)type);
    }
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

static swiglu_status check_scales(array_list *list, matrix_names names, size_t rows, size_t columns,
                                  swiglu_matrix *view) {
    const size_t group = view->group_size;
    if (view->type != SWIGLU_I8_GROUPED) {
        if (!view->scales && !view->scales_stride && !group) return SWIGLU_OK;
        return BAD_ARGUMENT("%s has scales, scales_stride or group_size set, but they mean nothing "
                            "to %s",
                            names.matrix, format_of(view->type).name);
    }
    if (group != 32 && group != 64 && group != 128)
        return BAD_ARGUMENT("%s.group_size is %zu, but must be 32, 64 or 128", names.matrix, group);
    if (columns % group != 0)
        return BAD_ARGUMENT("%s has %zu columns, but its group_size needs a multiple of %zu",
                            names.matrix, columns, group);
    view->scales_stride = or_default(view->scales_stride, columns / group);
    return swiglu_check_array(
        list, floats(names.scales, view->scales, rows, columns / group, view->scales_stride, READ));
}

swiglu_status swiglu_check_matrix(array_list *list, matrix_names names, const swiglu_matrix *given,
                                  size_t rows, size_t columns, swiglu_matrix *out) {
    swiglu_matrix view = *given;
    const format f = format_of(view.type);
    if (view.transposed && f.coding != NOT_CODED)
        return BAD_ARGUMENT("%s.transposed is set, but %s is not a float type", names.matrix,
                            f.name);
    size_t row_bytes;
    TRY(check_row(names.matrix, view.type, view.transposed ? rows : columns, &row_bytes));
    view.row_stride_bytes = or_default(view.row_stride_bytes, row_bytes);
    TRY(swiglu_check_array(list, (array){names.matrix, view.data, view.transposed ? columns : rows,
                                         row_bytes, view.row_stride_bytes, 1, READ}));
    if (view.bias_stride && !view.bias)
        return BAD_ARGUMENT("%s_stride is %zu, but the bias is null", names.bias, view.bias_stride);
    view.bias_stride = view.bias ? or_default(view.bias_stride, 1) : 0;
    TRY(swiglu_check_array(list,
                           floats(names.bias, view.bias, rows, 1, view.bias_stride, OPTIONAL)));
    TRY(check_scales(list, names, rows, columns, &view));
    *out = view;
    return SWIGLU_OK;
}
