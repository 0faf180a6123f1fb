/* What an FFN computes, beyond what its tensors show: Gemma's names and shapes are Llama's. */
#ifndef MODEL_RECIPE_H
#define MODEL_RECIPE_H

#include "shapes.h"
#include "warnings.h"

/* Whether a layer that lacks its usual gate is plain, or else damaged. */
typedef enum plainness { PLAIN_UNHEARD_OF, PLAIN_POSSIBLE, PLAIN_STATED } plainness;

typedef struct ffn_recipe {
    swiglu_activation activation;
    const char *name;   /* the activation's */
    const char *source; /* "--activation", "architecture", "config.json" or "default" */
    const char *layout; /* a fused matrix's order, if the model's type settles it */
    plainness plain;
    bool unknown;                   /* nothing that the reader knows describes this layer */
    float gate_factor, down_factor; /* on those projections' results */
    float epsilon;                  /* of a norm before down; 0 if none is stated */
    size_t tile[2];                 /* the rows and columns that share an FP8 scale, if stated */
} ffn_recipe;

typedef struct recipe_query {
    const checkpoint *model;
    const ffn_site *site;
    const ffn_tensors *found;
    const char *flag; /* --activation's value, or null */
    warning_list *warnings;
} recipe_query;

bool recipe_find(const recipe_query *query, ffn_recipe *recipe);

#endif
