/* support.h, and what the library's own tests build their cases from. */
#ifndef TESTS_CASES_H
#define TESTS_CASES_H

#include "fixture.h"
#include "inference_case.h"
#include "matrices.h"
#include "paths.h"
#include "support.h"
#include "training_case.h"
#include "variants.h"

#endif
