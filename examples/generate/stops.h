/* Which tokens end a text and which are never chosen, as llama.cpp decides it. */
#ifndef GENERATE_STOPS_H
#define GENERATE_STOPS_H

#include "gguf.h"

enum { TOKEN_ENDS_TEXT = 1, TOKEN_IS_SUPPRESSED = 2 };

/* Those bits for each of `vocabulary` ids, which the caller frees; or null and a refusal. */
uint8_t *mark_tokens(const gguf_metadata *metadata, size_t vocabulary);

#endif
