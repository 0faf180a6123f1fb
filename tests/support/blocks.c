#include "blocks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "splitmix.h"

typedef enum scale_kind {
    IS_THE_WEIGHT, /* a float type */
    ONE_F16,
    F16_IN_TOP_NIBBLES, /* of four 16-bit words, lowest first */
    POWER_OF_TWO,       /* one byte, biased by 127 */
    FOUR_E4M3,
    KEPT_APART
} scale_kind;

typedef struct recipe {
    swiglu_type type;
    scale_kind scale;
    size_t scale_at; /* its first byte */
    float unit_rms;  /* of the weights, when the scale is 1 and all else is random */
    float minimum;   /* if not 0, an f16 follows the scale; this many scales centre the weights */
} recipe;

static const recipe recipes[] = {
    {SWIGLU_F32, IS_THE_WEIGHT, 0, 1, 0},      {SWIGLU_F16, IS_THE_WEIGHT, 0, 1, 0},
    {SWIGLU_BF16, IS_THE_WEIGHT, 0, 1, 0},     {SWIGLU_F8_E4M3, IS_THE_WEIGHT, 0, 1, 0},
    {SWIGLU_Q8_0, ONE_F16, 0, 74, 0},          {SWIGLU_Q4_0, ONE_F16, 0, 4.6f, 0},
    {SWIGLU_Q4_1, ONE_F16, 0, 4.6f, -7.5f},    {SWIGLU_Q5_0, ONE_F16, 0, 9.2f, 0},
    {SWIGLU_Q5_1, ONE_F16, 0, 9.2f, -15.5f},   {SWIGLU_Q4_K, ONE_F16, 0, 260, 7.5f},
    {SWIGLU_Q5_K, ONE_F16, 0, 530, 15.5f},     {SWIGLU_Q6_K, ONE_F16, 208, 1370, 0},
    {SWIGLU_MXFP4, POWER_OF_TWO, 0, 4, 0}, /* 2.9, and rounding up gains the rest */
    {SWIGLU_IQ4_NL, ONE_F16, 0, 68, 0},        {SWIGLU_IQ4_XS, ONE_F16, 0, 1240, 0},
    {SWIGLU_Q3_K, ONE_F16, 108, 43, 0},        {SWIGLU_Q2_K, ONE_F16, 80, 14, 1.5f},
    {SWIGLU_IQ3_S, ONE_F16, 0, 140, 0},        {SWIGLU_IQ3_XXS, ONE_F16, 0, 142, 0},
    {SWIGLU_IQ2_S, ONE_F16, 0, 56, 0},         {SWIGLU_IQ2_XS, ONE_F16, 0, 56, 0},
    {SWIGLU_IQ2_XXS, ONE_F16, 0, 53, 0},       {SWIGLU_IQ1_M, F16_IN_TOP_NIBBLES, 48, 7.2f, 0},
    {SWIGLU_IQ1_S, ONE_F16, 0, 7.2f, 0},       {SWIGLU_NVFP4, FOUR_E4M3, 0, 2.9f, 0},
    {SWIGLU_TQ2_0, ONE_F16, 64, 1.2f, 0},      {SWIGLU_TQ1_0, ONE_F16, 52, 0.82f, 0},
    {SWIGLU_Q2_0, ONE_F16, 0, 1.2f, 0},        {SWIGLU_Q1_0, ONE_F16, 0, 1, 0},
    {SWIGLU_I8_GROUPED, KEPT_APART, 0, 74, 0},
};
_Static_assert(sizeof recipes / sizeof *recipes == KNOWN_TYPES, "a type has no recipe");

swiglu_type known_type(size_t index) { return recipes[index].type; }

static const recipe *recipe_for(swiglu_type type) {
    for (size_t i = 0; i < KNOWN_TYPES; i++)
        if (recipes[i].type == type) return &recipes[i];
    abort();
}

bool is_quantised(swiglu_type type) { return recipe_for(type)->scale != IS_THE_WEIGHT; }

static uint16_t to_f16(float value) {
    uint16_t half = 0;
    swiglu_f32_to_f16(1, &value, &half);
    return half;
}

/* Each binade from 2^-6 has eight steps, and the subnormals below have the first one's. */
static uint8_t to_e4m3(float value) {
    const float size = fminf(fabsf(value), 448);
    const int binade = ilogbf(fmaxf(size, 0x1p-6f));
    const long steps = lrintf(ldexpf(size, 3 - binade));
    return (uint8_t)((value < 0 ? 0x80 : 0) + 8 * (binade + 6) + steps);
}

void put_float(swiglu_type type, uint8_t *at, float value) {
    switch (type) {
    case SWIGLU_F16: memcpy(at, &(uint16_t){to_f16(value)}, 2); break;
    case SWIGLU_BF16: memcpy(at, (const uint8_t *)&value + 2, 2); break;
    case SWIGLU_F8_E4M3: *at = to_e4m3(value); break;
    default: memcpy(at, &value, sizeof value);
    }
}

/* tests/targets/digests.c depends on the order and the number of these draws. */
void make_block(swiglu_type type, uint8_t *block, float rms, uint64_t *random) {
    const size_t bytes = swiglu_describe_type(type).block_bytes;
    for (size_t i = 0; i < bytes; i++) block[i] = (uint8_t)next_random(random);
    put_scale(type, block, rms, random);
}

void put_scale(swiglu_type type, uint8_t *block, float rms, uint64_t *random) {
    const recipe *r = recipe_for(type);
    const float either_sign = next_random(random) & 1 ? rms : -rms;
    const float scale = either_sign * (1 + next_uniform(random, 0.5f)) / r->unit_rms;
    const float weight = next_uniform(random, 2 * rms);
    uint8_t *at = block + r->scale_at;
    switch (r->scale) {
    case IS_THE_WEIGHT: put_float(type, at, weight); break;
    case ONE_F16:
        put_float(SWIGLU_F16, at, scale);
        if (r->minimum != 0) put_float(SWIGLU_F16, at + 2, scale * r->minimum);
        break;
    case F16_IN_TOP_NIBBLES:
        for (unsigned i = 0, half = to_f16(scale); i < 4; i++, half >>= 4)
            at[2 * i + 1] = (uint8_t)((at[2 * i + 1] & 15) | half << 4);
        break;
    case POWER_OF_TWO: *at = (uint8_t)(128 + ilogbf(scale)); break;
    case FOUR_E4M3:
        for (size_t i = 0; i < 4; i++)
            at[i] = to_e4m3(fabsf(scale) * (1 + next_uniform(random, 0.5f)));
        break;
    case KEPT_APART: break;
    }
}
