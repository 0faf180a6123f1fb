/* Finding a checkpoint's FFNs by their tensors' names, and numbering them. */
#ifndef MODEL_LAYERS_H
#define MODEL_LAYERS_H

#include "checkpoint.h"
#include "namings.h"

/* Models come in stacks of layers, which are numbered in this order. */
typedef enum stack_kind { STACK_MAIN, STACK_DECODER, STACK_VISION, STACK_OTHER } stack_kind;

/* One FFN, or one set of stacked experts. */
typedef struct ffn_site {
    char *stem; /* what its tensors' names start with */
    const naming *naming;
    int score; /* of how well the naming fits */

    stack_kind stack;
    size_t stack_length; /* of the stem's start, up to the index */
    size_t index;        /* the first number in the stem */
    size_t layer;        /* what --layer calls it */

    ffn_role role;
    bool stacked;                 /* its tensors hold several experts */
    size_t first_expert, experts; /* if routed */
} ffn_site;

typedef struct site_list {
    ffn_site *items; /* by layer, then role, then expert */
    size_t count, capacity;
} site_list;

/* Refuses a model without any FFN. Free the list even after a failure. */
bool sites_find(const checkpoint *model, site_list *sites);
void sites_free(site_list *sites);

/* How many experts the site's layer has from this site on, and how many sites hold them. */
size_t sites_count_experts(const site_list *sites, const ffn_site *first, size_t *site_count);

/* Null and a refusal that says what there is instead. `expert` counts only for ROLE_ROUTED. */
const ffn_site *sites_select(const site_list *sites, size_t layer, ffn_role role, size_t expert);

#endif
