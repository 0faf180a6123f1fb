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
    gguf_string architecture; /* empty, unless a GGUF file names it */
} checkpoint;

/* Close it even after a failure. */
bool checkpoint_open(const char *path, checkpoint *model);
void checkpoint_close(checkpoint *model);

/* Adds one file of either format, without sorting the table. */
bool checkpoint_add(checkpoint *model, byte_span file);

#endif
