#include "layers.h"

#include "refusal.h"
#include "shapes.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DIGITS = 9 };

/* ---- What a stem says: "model.layers.3.mlp.experts.7." --------------------------------------- */

static bool read_number(const char *component, size_t *number) {
    const size_t digits = strspn(component, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS || component[digits] != '.') return false;
    *number = strtoul(component, NULL, 10);
    return true;
}

static stack_kind kind_of_stack(const char *stem) {
    if (strstr(stem, "vision") || strstr(stem, "visual")) return STACK_VISION;
    if (strstr(stem, "audio") || strstr(stem, "projector") || strstr(stem, "mtp"))
        return STACK_OTHER;
    return strstr(stem, "decoder") || strncmp(stem, "dec.", 4) == 0 ? STACK_DECODER : STACK_MAIN;
}

static void read_stem(ffn_site *site) {
    const char *stem = site->stem, *experts = strstr(stem, "experts.");
    const char *end = stem + strlen(stem), *at = stem;
    if (strstr(stem, "shared_expert") || strstr(stem, "shared_mlp")) {
        site->role = ROLE_SHARED;
    } else if (experts && read_number(experts + strlen("experts."), &site->first_expert)) {
        site->role = ROLE_ROUTED;
        site->experts = 1;
        end = experts;
    }
    while (at < end && !read_number(at, &site->index)) at = strchr(at, '.') + 1;
    site->stack_length = at < end ? (size_t)(at - stem) : 0;
    site->stack = at < end ? kind_of_stack(stem) : STACK_OTHER;
}

/* ---- Candidates ------------------------------------------------------------------------------ */

static bool append(site_list *sites, const ffn_site *site) {
    if (sites->count == sites->capacity) {
        const size_t capacity = (2 * sites->capacity) + 16;
        ffn_site *items = realloc(sites->items, capacity * sizeof *items);
        if (!items) return REFUSE("out of memory for %zu layers", capacity);
        sites->items = items;
        sites->capacity = capacity;
    }
    sites->items[sites->count++] = *site;
    return true;
}

/* Two names of three are enough, so that a damaged layer is reported rather than passed over. */
static bool consider(const checkpoint *model, const char *name, const naming *names,
                     const char *ending, site_list *sites) {
    if (!ending || !ends_with(name, ending)) return true;
    const size_t length = strlen(name) - strlen(ending);
    if (length > 0 && name[length - 1] != '.') return true;
    ffn_site site = {.stem = copy_text(name, length), .naming = names, .role = names->role};
    if (!site.stem) return false;
    const tensor_table *tensors = &model->tensors;
    const tensor *up = tensor_find(tensors, site.stem, names->up);
    if ((names->traits & MAY_BE_STACKED) && up && up->rank == 3) site.role = ROLE_ROUTED;
    site.stacked = site.role == ROLE_ROUTED;
    const int present = (names->gate && tensor_find(tensors, site.stem, names->gate)) +
                        (up != NULL) + (tensor_find(tensors, site.stem, names->down) != NULL);
    ffn_tensors found;
    if (present >= 2) {
        site.score = (2 * present) + ffn_inspect(model, &site, &found);
        site.experts = found.experts;
        read_stem(&site);
        if (append(sites, &site)) return true;
    }
    free(site.stem);
    return present < 2;
}

/* ---- Order and numbers ----------------------------------------------------------------------- */

static int compare_sizes(size_t a, size_t b) { return (a > b) - (a < b); }

static int compare_stacks(const ffn_site *a, const ffn_site *b) {
    const size_t common = a->stack_length < b->stack_length ? a->stack_length : b->stack_length;
    int order = compare_sizes(a->naming->traits & NUMBERED_LAST, b->naming->traits & NUMBERED_LAST);
    if (!order) order = compare_sizes(a->stack, b->stack);
    if (!order) order = memcmp(a->stem, b->stem, common);
    return order ? order : compare_sizes(a->stack_length, b->stack_length);
}

static int compare_sites(const void *left, const void *right) {
    const ffn_site *a = left, *b = right;
    int order = compare_stacks(a, b);
    if (!order) order = compare_sizes(a->index, b->index);
    if (!order) order = compare_sizes(a->role, b->role);
    if (!order) order = strverscmp(a->stem, b->stem);
    if (!order) order = b->score - a->score;
    return order ? order : (int)(a->naming - b->naming);
}

static void keep_best_namings(site_list *sites) {
    size_t kept = 1;
    for (size_t i = 1; i < sites->count; i++) {
        const ffn_site *best = &sites->items[kept - 1], *site = &sites->items[i];
        if (site->role == best->role && strcmp(site->stem, best->stem) == 0)
            free(site->stem);
        else
            sites->items[kept++] = *site;
    }
    sites->count = kept;
}

static bool joins_layer(const ffn_site *previous, const ffn_site *site) {
    return compare_stacks(previous, site) == 0 && previous->index == site->index &&
           (site->role > previous->role || site->first_expert > previous->first_expert);
}

/* A layer keeps the number in its name where it can. Each later stack goes on from the last. */
static void number_layers(site_list *sites) {
    size_t offset = 0;
    sites->items[0].layer = sites->items[0].index;
    for (size_t i = 1; i < sites->count; i++) {
        ffn_site *site = &sites->items[i];
        const ffn_site *previous = site - 1;
        const size_t next = previous->layer + 1;
        if (compare_stacks(previous, site) != 0) offset = next;
        site->layer = offset + site->index > next ? offset + site->index : next;
        if (joins_layer(previous, site)) site->layer = previous->layer;
    }
}

bool sites_find(const checkpoint *model, site_list *sites) {
    const tensor_table *tensors = &model->tensors;
    *sites = (site_list){0};
    for (size_t i = 0; i < tensors->count; i++)
        for (const naming *names = namings; names < namings + naming_count; names++)
            if (!consider(model, tensors->items[i].name, names, names->gate, sites) ||
                !consider(model, tensors->items[i].name, names, names->up, sites))
                return false;
    if (tensors->count == 0) return REFUSE("it has no FFN layer, and no tensors at all");
    if (sites->count == 0)
        return REFUSE("it has no FFN layer under a known name; its %zu tensors have names like %s",
                      tensors->count, tensors->items[tensors->count / 2].name);
    qsort(sites->items, sites->count, sizeof(ffn_site), compare_sites);
    keep_best_namings(sites);
    number_layers(sites);
    return true;
}

void sites_free(site_list *sites) {
    for (size_t i = 0; i < sites->count; i++) free(sites->items[i].stem);
    free(sites->items);
    *sites = (site_list){0};
}

/* ---- Choosing one ---------------------------------------------------------------------------- */

size_t sites_count_experts(const site_list *sites, const ffn_site *first, size_t *site_count) {
    const ffn_site *last = first, *end = sites->items + sites->count;
    while (last + 1 < end && last[1].layer == first->layer && last[1].role == first->role) last++;
    *site_count = (size_t)(last - first) + 1;
    return last->first_expert + last->experts;
}

static void refuse_selection(const site_list *sites, const ffn_site *routed, size_t layer,
                             ffn_role role, size_t expert) {
    size_t site_count = 0;
    const size_t experts = routed ? sites_count_experts(sites, routed, &site_count) : 0;
    if (role == ROLE_SHARED)
        set_refusal("layer %zu has no shared expert", layer);
    else if (role == ROLE_ROUTED)
        set_refusal("layer %zu has no expert %zu: it has %zu experts", layer, expert, experts);
    else
        set_refusal("layer %zu is a mixture of %zu experts; choose one with --expert", layer,
                    experts);
}

const ffn_site *sites_select(const site_list *sites, size_t layer, ffn_role role, size_t expert) {
    const ffn_site *routed = NULL;
    bool has_layer = false;
    for (const ffn_site *site = sites->items; site < sites->items + sites->count; site++) {
        if (site->layer != layer) continue;
        has_layer = true;
        if (!routed && site->role == ROLE_ROUTED) routed = site;
        /* Stacked experts that cannot be counted are passed on, for loading to say why. */
        const bool holds_expert = site->experts == 0 || expert - site->first_expert < site->experts;
        if (site->role == role && (role != ROLE_ROUTED || holds_expert)) return site;
    }
    if (has_layer)
        refuse_selection(sites, routed, layer, role, expert);
    else
        set_refusal("there is no layer %zu: the layers go from %zu to %zu, and --list shows them",
                    layer, sites->items[0].layer, sites->items[sites->count - 1].layer);
    return NULL;
}
