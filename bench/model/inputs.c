#include "refusal.h"
#include "steps.h"
#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SYNTHETIC_ROWS = 128, SYNTHETIC_SEED = 1 };

inputs read_inputs(const char *path, size_t d_model) {
    static const char numpy_magic[] = "\x93NUMPY";
    const size_t row_bytes = d_model * sizeof(float);
    byte_span file;
    if (!map_file(path, &file)) die("%s", last_refusal());
    if (file.size == 0) die("the input %s is empty; a row is %zu floats", path, d_model);
    if (file.size >= sizeof numpy_magic && memcmp(file.data, numpy_magic, strlen(numpy_magic)) == 0)
        die("the input %s is a .npy file; write raw floats with astype('<f4').tofile()", path);
    if (file.size % row_bytes)
        die("the input %s has the wrong length: %zu bytes is no whole number of rows of %zu floats "
            "(%zu bytes)",
            path, file.size, d_model, row_bytes);
    const inputs x = {file.size / row_bytes, allocate(file.size, 1), true};
    memcpy(x.values, file.data, file.size);
    unmap_file(&file);
    return x;
}

inputs sample_inputs(const struct options *options, size_t d_model) {
    const char *path = options->model.input;
    if (!path) {
        const inputs x = {SYNTHETIC_ROWS, allocate(SYNTHETIC_ROWS * d_model, sizeof(float)), false};
        require(swiglu_init_normal(x.count * d_model, x.values, SYNTHETIC_SEED, 1));
        return x;
    }
    const inputs x = read_inputs(path, d_model);
    for (size_t i = 0; i < x.count * d_model; i++)
        if (!isfinite(x.values[i]))
            die("row %zu of %s holds %g, so no error can be measured on it", i / d_model, path,
                x.values[i]);
    return x;
}
