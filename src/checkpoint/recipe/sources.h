/* Where a recipe comes from. A source leaves alone what it does not know. */
#ifndef MODEL_RECIPE_SOURCES_H
#define MODEL_RECIPE_SOURCES_H

#include "recipe.h"

/* activations.c: takes our names and those of transformers. */
bool set_activation(ffn_recipe *recipe, const char *name, const char *source);

/* Clamps the gate from above, before or after its function, and `up` on both sides. */
bool set_clamp(const recipe_query *query, ffn_recipe *recipe, const char *key, double limit,
               bool after_function);

/* architectures.c */
bool read_gguf_keys(const recipe_query *query, ffn_recipe *recipe);

/* config.c */
bool read_config(const recipe_query *query, const char *path, ffn_recipe *recipe);

#endif
