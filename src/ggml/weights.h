/* The buffers that hold a model's weights. A tensor is packed when it is first multiplied, and its
 * original pages are then given back, so that the model stays in memory once. */
#ifndef SWIGLU_GGML_WEIGHTS_H
#define SWIGLU_GGML_WEIGHTS_H

#include "workers.h"

/* It does not call itself host memory, so no other back end reads pages that we gave back. */
extern struct ggml_backend_buffer_type weights_buffer_type;

size_t buffer_alignment(ggml_backend_buffer_type_t type);
ggml_backend_buffer_t wrap_weights(void *memory, size_t size);

/* Whether a tensor, or the one that it views, lies in such a buffer. */
bool is_in_weights(const struct ggml_tensor *tensor);

/* Says that something will read the tensor's original bytes. False if they are gone. */
bool keep_original(const struct ggml_tensor *tensor);
/* The same, and logs why not. */
bool require_original(const struct ggml_tensor *tensor);
/* Says that the original bytes are about to change. */
void discard_packed(const struct ggml_tensor *tensor);

/* A tensor's ne[2] * ne[3] matrices. A very tall one comes in pieces of rows. */
typedef struct matrices {
    const struct ggml_tensor *tensor;
    swiglu_linear *const *packed; /* null where the original is read in place */
    size_t pieces, piece_rows;
} matrices;

enum { MOST_PIECES = 16 };

bool open_matrices(const struct ggml_tensor *tensor, workers *team, matrices *opened);
swiglu_matrix matrix_at(const matrices *all, size_t index, size_t piece);
size_t rows_in_piece(const matrices *all, size_t piece);

#endif
