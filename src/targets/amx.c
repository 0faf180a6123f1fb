/* It is built for the baseline CPU, so that tests can run it beside any other kernels. */
#include "kernels/products/amx_tiles.h"

const product_table swiglu_amx_products = {AMX_ENTRIES};
