/* Preloaded, this makes ggml look like one of the same version whose back ends have one more
 * function in their table. */
#include <ggml-backend-impl.h>

ggml_backend_dev_t ggml_backend_get_device(ggml_backend_t backend) { return backend->context; }
