#include "refusal.h"
#include "report.h"
#include "steps.h"

#include <stdio.h>
#include <string.h>

label types_of(const ffn_tensors *tensors) {
    const char *up = tensors->up.weight->type_name, *down = tensors->down.weight->type_name;
    const char *gate = tensors->gate.weight ? tensors->gate.weight->type_name : up;
    label types;
    if (strcmp(gate, up) == 0 && strcmp(up, down) == 0)
        (void)snprintf(types.text, sizeof types.text, "%s", up);
    else
        (void)snprintf(types.text, sizeof types.text, "%s %s %s", tensors->plain ? "-" : gate, up,
                       down);
    return types;
}

static void list_site(const checkpoint *model, const ffn_site *site, size_t experts) {
    char name[TENSOR_MAX_NAME + 1];
    (void)snprintf(name, sizeof name, "%s%s", site->stem, site->naming->up);
    json_object *row = new_object();
    put_number(row, "layer", (double)site->layer);
    put_text(row, "up_tensor", name);
    put_text(row, "role", (const char *[]){"dense", "routed", "shared"}[site->role]);
    if (site->role == ROLE_ROUTED) put_number(row, "experts", (double)experts);
    ffn_tensors tensors;
    const bool usable = ffn_inspect(model, site, &tensors);
    if (usable) {
        put_number(row, "d_model", (double)tensors.d_model);
        put_number(row, "d_hidden", (double)tensors.d_hidden);
        put_text(row, "types", types_of(&tensors).text);
        put_text(row, "layout", ffn_arrangement(&tensors));
    }
    report_row(row);
    if (!usable) report_warning("layer %zu cannot be run: %s", site->layer, last_refusal());
}

void list_layers(const checkpoint *model, const site_list *sites) {
    static const struct column columns[] = {
        {"layer", "layer", AS_COUNT, 0},
        {"d_model", "d_model", AS_COUNT, 0},
        {"d_hidden", "d_hidden", AS_COUNT, 0},
        {"types", "types", AS_TEXT, 17},
        {"layout", "layout", AS_TEXT, 11},
        {"role", "role", AS_TEXT, 6},
        {"experts", "experts", AS_COUNT, 0},
        {"up_tensor", "up tensor", AS_TEXT, 0},
        {0},
    };
    report_table("model_layers", columns, "FFN layers, by the number that --layer takes");
    for (size_t i = 0, site_count = 0; i < sites->count; i += site_count) {
        const ffn_site *site = &sites->items[i];
        list_site(model, site, sites_count_experts(sites, site, &site_count));
    }
}
