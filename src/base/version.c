#include "swiglu.h"

const char *swiglu_version(void) { return SWIGLU_VERSION; }
