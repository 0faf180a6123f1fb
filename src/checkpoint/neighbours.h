/* The tensors beside an FFN's own. One that may be a part of it is never passed over. */
#ifndef MODEL_NEIGHBOURS_H
#define MODEL_NEIGHBOURS_H

#include "shapes.h"
#include "warnings.h"

/* Refuses by name a tensor that the layer does not use, or that lies in a missing shard. */
bool check_neighbours(const checkpoint *model, const ffn_site *site, const ffn_tensors *found,
                      warning_list *warnings);

#endif
