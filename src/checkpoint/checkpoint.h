/* A model's files, mapped, and their tensors in one table. */
#ifndef MODEL_CHECKPOINT_H
#define MODEL_CHECKPOINT_H

#include "gguf.h"
#include "parts.h"

typedef struct checkpoint {
    part_list parts;
    byte_span *files; /* one for each part */
    tensor_table tensors;
    bool is_gguf;
    gguf_metadata keys;  /* of the GGUF file that names the architecture */
    tensor_table absent; /* only names: what an index says that the missing shards hold */
} checkpoint;

/* Close it even after a failure. */
bool checkpoint_open(const char *path, checkpoint *model);
void checkpoint_close(checkpoint *model);

/* For files that are in memory already: add each, of either format, and then finish. */
bool checkpoint_add(checkpoint *model, byte_span file);
bool checkpoint_finish(checkpoint *model);

#endif
