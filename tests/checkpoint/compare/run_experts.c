/* For experts.py: swiglu_experts_run on the experts of a checkpoint's first layer. A shared expert
 * comes last. The arrays are raw files.
 *
 *     run_experts MODEL borrow|pack X CHOSEN WEIGHTS Y
 */
#include "ffn.h"
#include "refusal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EXPERTS = 64 };
enum { MODEL = 1, WAY, X, CHOSEN, WEIGHTS, Y, ARGUMENTS };

static void require(bool ok) {
    if (ok) return;
    fprintf(stderr, "run_experts: %s\n", last_refusal());
    exit(EXIT_FAILURE);
}

static byte_span mapped(const char *path) {
    byte_span file;
    require(map_file(path, &file));
    return file;
}

static swiglu_layer *create(const checkpoint *model, const ffn_site *site, size_t expert, bool pack,
                            ffn *views) {
    swiglu_layer *layer = NULL;
    require(ffn_open(model, site, expert, (ffn_flags){0}, views));
    views->desc.pack = pack;
    require(accepted(swiglu_layer_create(&views->config, &views->desc, &layer)));
    return layer;
}

int main(int argc, char **argv) {
    static checkpoint model;
    static site_list sites;
    static ffn views[MAX_EXPERTS];
    static swiglu_layer *layers[MAX_EXPERTS];
    require(argc == ARGUMENTS || REFUSE("usage: MODEL borrow|pack X CHOSEN WEIGHTS Y"));
    require(checkpoint_open(argv[MODEL], &model) && sites_find(&model, &sites));

    size_t count = 0;
    for (size_t s = 0; s < sites.count && sites.items[s].layer == sites.items[0].layer; s++) {
        for (size_t i = 0; i == 0 || i < sites.items[s].experts; i++, count++) {
            require(count < MAX_EXPERTS || REFUSE("there are more than %d experts", MAX_EXPERTS));
            layers[count] =
                create(&model, &sites.items[s], i, strcmp(argv[WAY], "pack") == 0, &views[count]);
        }
    }

    const byte_span x = mapped(argv[X]), chosen = mapped(argv[CHOSEN]);
    require((count > 0 && x.size > 0) || REFUSE("there is nothing to run"));
    const swiglu_batch batch = {.tokens = x.size / sizeof(float) / views[0].config.d_model,
                                .x = (const float *)x.data,
                                .y = allocate_or_refuse(x.size, 1)};
    const swiglu_experts experts = {.layers = layers,
                                    .count = count,
                                    .per_token = chosen.size / sizeof(int32_t) / batch.tokens,
                                    .chosen = (const int32_t *)chosen.data,
                                    .weights = (const float *)mapped(argv[WEIGHTS]).data};
    require(accepted(swiglu_experts_run(&experts, &batch)) &&
            replace_file(argv[Y], batch.y, x.size));
    free(batch.y);
    return EXIT_SUCCESS;
}
