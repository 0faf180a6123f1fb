/* Between separate and fused weights. */
#include "train/network.h"

static swiglu_status check_fusing(swiglu_layout layout, size_t rows, size_t columns,
                                  const float *gate, const float *up, const float *gate_up,
                                  bool fusing) {
    TRY(swiglu_check_layout(layout));
    TRY(check_dimension("rows", rows));
    TRY(check_dimension("columns", columns));
    array_list arrays;
    arrays.count = 0;
    TRY(swiglu_check_array(&arrays,
                           floats("gate", gate, rows, columns, 0, fusing ? READ : WRITTEN)));
    TRY(swiglu_check_array(&arrays, floats("up", up, rows, columns, 0, fusing ? READ : WRITTEN)));
    return swiglu_check_array(
        &arrays, floats("gate_up", gate_up, 2 * rows, columns, 0, fusing ? WRITTEN : READ));
}

static size_t fused_row(swiglu_layout layout, size_t rows, size_t row, bool is_up) {
    if (layout == SWIGLU_INTERLEAVED) return 2 * row + is_up;
    return row + (is_up == (layout == SWIGLU_GATE_FIRST) ? rows : 0);
}

swiglu_status swiglu_fuse(swiglu_layout layout, size_t rows, size_t columns, const float *gate,
                          const float *up, float *gate_up) {
    TRY(check_fusing(layout, rows, columns, gate, up, gate_up, true));
    const size_t bytes = columns * sizeof(float);
    for (size_t row = 0; row < rows; row++) {
        memcpy(gate_up + fused_row(layout, rows, row, false) * columns, gate + row * columns,
               bytes);
        memcpy(gate_up + fused_row(layout, rows, row, true) * columns, up + row * columns, bytes);
    }
    return SWIGLU_OK;
}

swiglu_status swiglu_unfuse(swiglu_layout layout, size_t rows, size_t columns, const float *gate_up,
                            float *gate, float *up) {
    TRY(check_fusing(layout, rows, columns, gate, up, gate_up, false));
    const size_t bytes = columns * sizeof(float);
    for (size_t row = 0; row < rows; row++) {
        memcpy(gate + row * columns, gate_up + fused_row(layout, rows, row, false) * columns,
               bytes);
        memcpy(up + row * columns, gate_up + fused_row(layout, rows, row, true) * columns, bytes);
    }
    return SWIGLU_OK;
}
