/* Finding and describing a weight type. */
#include "formats/matrix.h"

#define FORMAT_CASE(name)                                                                          \
    case SWIGLU_##name: return IS_KEPT(name) ? &format_##name : &lacking;

const format *swiglu_find_format(swiglu_type type) {
    /* Callers refuse it first, but a compiler that cannot see so warns of a null name. */
    static const format lacking = {.name = "", .block_length = 1};
    switch (type) { ALL_TYPES(FORMAT_CASE) }
    return &lacking;
}

#define NAME_CASE(name)                                                                            \
    case SWIGLU_##name: return #name;

static const char *weight_type_name(swiglu_type type) {
    switch (type) { ALL_TYPES(NAME_CASE) }
    return NULL;
}

/* GGUF's other types are not for weights, but a refusal names them. */
static const char *other_type_name(swiglu_type type) {
    static const char *const names[] = {[9] = "Q8_1", [15] = "Q8_K", [24] = "I8", [25] = "I16",
                                        [26] = "I32", [27] = "I64",  [28] = "F64"};
    return (unsigned)type < sizeof names / sizeof *names ? names[type] : NULL;
}

swiglu_type_info swiglu_describe_type(swiglu_type type) {
    const format *f = swiglu_find_format(type);
    const char *name = weight_type_name(type);
    if (!f->block_bytes) return (swiglu_type_info){.name = name ? name : other_type_name(type)};
    return (swiglu_type_info){.name = name,
                              .supported = true,
                              .encodable = type == SWIGLU_F32 || type == SWIGLU_F16 ||
                                           type == SWIGLU_BF16 || type == SWIGLU_Q8_0 ||
                                           type == SWIGLU_Q4_0 || type == SWIGLU_Q4_K,
                              .block_length = f->block_length,
                              .block_bytes = f->block_bytes};
}

swiglu_status swiglu_check_type(const char *owner, swiglu_type type) {
    const swiglu_type_info info = swiglu_describe_type(type);
    if (info.supported) return SWIGLU_OK;
    if (weight_type_name(type))
        return FAIL(SWIGLU_ERROR_UNSUPPORTED,
                    "%s has type %s (%d), which is not supported in this build: add %s to "
                    "SWIGLU_TYPES and build the library again",
                    owner, info.name, (int)type, info.name);
    return FAIL(SWIGLU_ERROR_UNSUPPORTED,
                "%s has type %s (%d), which is not supported: convert it to F32, or to another "
                "weight type of swiglu_type, such as BF16, Q8_0 or Q4_K",
                owner, info.name ? info.name : "unknown", (int)type);
}
