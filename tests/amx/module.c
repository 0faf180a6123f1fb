/* Joins the llama.cpp back end and the emulator, and says whether the back end wanted the tiles. */
#include <stdio.h>

#include "emulator.h"

__attribute__((destructor)) static void report_requests(void) {
    (void)fprintf(stderr, "AMX was asked for %zu times\n", amx_host.requests);
}
