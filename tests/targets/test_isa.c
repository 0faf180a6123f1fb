/* The choice is made once for a process, so each is tried in a child, and never in the parent. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"
#include "targets/cpu.h"

typedef struct level {
    const char *name;
    bool present;
} level;

/* Lists the levels, lowest first, asking the compiler's runtime or the kernel about each. */
#if defined(__x86_64__)
#include <cpuid.h>

static size_t list_levels(level *levels) {
    unsigned extensions = 0, unused = 0;
    __get_cpuid_count(7, 1, &extensions, &unused, &unused, &unused);
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    levels[1] = (level){"avx2", avx2};
    levels[2] = (level){"avx2-vnni", avx2 && (EMULATED_VNNI || extensions & bit_AVXVNNI)};
    levels[3] = (level){"avx512", avx512};
    levels[4] =
        (level){"avx512-vnni", avx512 && (EMULATED_VNNI || __builtin_cpu_supports("avx512vnni"))};
    levels[5] = (level){"avx512-bf16", levels[4].present && __builtin_cpu_supports("avx512bf16") &&
                                           __builtin_cpu_is("amd")};
    for (size_t i = 3; EMULATED_AVX512 && i < 6; i++) levels[i].present = avx2;
    unsigned amx = 0, saved = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &amx);
    if (avx512) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    levels[6] = (level){"avx512-amx", !EMULATED_AVX512 && amx >> 22 & 1 && saved >> 18 & 1};
    return 7;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static size_t list_levels(level *levels) {
    levels[1] = (level){"neon", true};
    levels[2] = (level){"neon-dot", getauxval(AT_HWCAP) & HWCAP_ASIMDDP};
    levels[3] = (level){"neon-i8mm", levels[2].present && getauxval(AT_HWCAP2) & HWCAP2_I8MM};
    return 4;
}
#else
static size_t list_levels(level *levels) { return levels != NULL; }
#endif

static void assert_choice(const char *setting, const char *expected) {
    const pid_t child = fork();
    if (child == 0) {
        if (setting ? setenv("SWIGLU_ISA", setting, 1) : unsetenv("SWIGLU_ISA")) _exit(2);
        _exit(strcmp(swiglu_isa(), expected) != 0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_that(status == 0, "SWIGLU_ISA=%s did not give %s", setting ? setting : "", expected);
}

TEST(the_best_level_is_chosen_and_can_only_be_lowered) {
    level levels[7] = {{"portable", true}};
    const size_t count = list_levels(levels);
    const char *best = "";
    for (size_t i = 0; i < count; i++) {
        if (levels[i].present) best = levels[i].name;
        assert_choice(levels[i].name, best);
    }
    assert_choice(NULL, best);
    assert_choice("", best);
    assert_choice("sse9", best);
    print_message("This CPU runs %s\n", best);
}

/* The bits are those of Intel's manual, not the library's names for them. */
static const x86_report everything = {.leaf1_ecx = 1u << 12 | 1u << 27 | 1u << 28 | 1u << 29,
                                      .leaf7_ebx =
                                          1u << 5 | 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31,
                                      .leaf7_ecx = 1u << 11,
                                      .leaf7_1_eax = 1u << 4,
                                      .xcr0 = 0xe7};

enum { BOTH_AVX2 = CPU_AVX2 | CPU_AVX2_VNNI, BOTH_AVX512 = CPU_AVX512 | CPU_AVX512_VNNI };

#define assert_features_without(field, bit, expected)                                              \
    do {                                                                                           \
        x86_report cpu = everything;                                                               \
        cpu.field &= ~(1u << (bit));                                                               \
        assert_int_equal(x86_features(cpu), expected);                                             \
    } while (0)

TEST(registers_that_the_os_does_not_save_are_not_used) {
    assert_int_equal(x86_features(everything), BOTH_AVX2 | BOTH_AVX512);
    assert_features_without(leaf1_ecx, 27, 0);
    for (int bit = 1; bit <= 2; bit++) assert_features_without(xcr0, bit, 0);
    for (int bit = 5; bit <= 7; bit++) assert_features_without(xcr0, bit, BOTH_AVX2);
}

TEST(each_extension_is_needed) {
    const int leaf1_bits[] = {12, 28, 29}, avx512_bits[] = {16, 17, 30, 31};
    for (size_t i = 0; i < COUNT(leaf1_bits); i++)
        assert_features_without(leaf1_ecx, leaf1_bits[i], 0);
    for (size_t i = 0; i < COUNT(avx512_bits); i++)
        assert_features_without(leaf7_ebx, avx512_bits[i], BOTH_AVX2);
    assert_features_without(leaf7_ebx, 5, 0);
    assert_features_without(leaf7_ecx, 11, BOTH_AVX2 | CPU_AVX512);
    assert_features_without(leaf7_1_eax, 4, CPU_AVX2 | BOTH_AVX512);
}

TEST(vbmi_is_a_feature_of_its_own) {
    x86_report cpu = everything;
    cpu.leaf7_ecx |= 1u << 1;
    assert_int_equal(x86_features(cpu), BOTH_AVX2 | BOTH_AVX512 | CPU_AVX512_VBMI);
    cpu.xcr0 = 0x07;
    assert_int_equal(x86_features(cpu), BOTH_AVX2);
}

TEST(the_bf16_instruction_is_used_on_amd_only) {
    x86_report cpu = everything;
    memcpy(&cpu.leaf0_ebx, "AuthenticAMD", sizeof cpu.leaf0_ebx);
    assert_false(x86_features(cpu) & CPU_FAST_BF16);
    cpu.leaf7_1_eax |= 1u << 5;
    assert_true(x86_features(cpu) & CPU_FAST_BF16);
    memcpy(&cpu.leaf0_ebx, "GenuineIntel", sizeof cpu.leaf0_ebx);
    assert_false(x86_features(cpu) & CPU_FAST_BF16);
}

TEST(amx_needs_both_of_its_parts_the_os_and_the_instruction_that_rounds) {
    x86_report cpu = everything;
    cpu.leaf7_edx = 1u << 22 | 1u << 24;
    cpu.leaf7_1_eax |= 1u << 5;
    cpu.xcr0 |= 1u << 17 | 1u << 18;
    assert_int_equal(x86_features(cpu), BOTH_AVX2 | BOTH_AVX512 | CPU_AMX);
    const struct {
        uint32_t *field;
        int bit;
    } needs[] = {{&cpu.leaf7_edx, 22},
                 {&cpu.leaf7_edx, 24},
                 {&cpu.leaf7_1_eax, 5},
                 {&cpu.xcr0, 17},
                 {&cpu.xcr0, 18}};
    for (size_t i = 0; i < COUNT(needs); i++) {
        *needs[i].field ^= 1u << needs[i].bit;
        assert_int_equal(x86_features(cpu), BOTH_AVX2 | BOTH_AVX512);
        *needs[i].field ^= 1u << needs[i].bit;
    }
}

/* Each number is a real CPU's signature. */
TEST(only_zen_4_streams_in_its_way) {
    const uint32_t genoa = 0xA10F11, raphael = 0xA60F12, phoenix = 0xA70F41, bergamo = 0xAA0F02;
    const uint32_t rome = 0x830F10, milan = 0xA00F11, vermeer = 0xA20F10, cezanne = 0xA50F00;
    const uint32_t turin = 0xB00F21, dense_turin = 0xB10F10;
    const uint32_t zen_4[] = {genoa, raphael, phoenix, bergamo};
    const uint32_t others[] = {rome, milan, vermeer, cezanne, turin, dense_turin};
    x86_report cpu = {.leaf1_eax = genoa};
    assert_false(is_zen_4(cpu));
    memcpy(&cpu.leaf0_ebx, "AuthenticAMD", sizeof cpu.leaf0_ebx);
    for (size_t i = 0; i < COUNT(zen_4) + COUNT(others); i++) {
        cpu.leaf1_eax = i < COUNT(zen_4) ? zen_4[i] : others[i - COUNT(zen_4)];
        assert_int_equal(is_zen_4(cpu), i < COUNT(zen_4));
    }
}

int main(void) {
    return RUN_TESTS(CASE(the_best_level_is_chosen_and_can_only_be_lowered),
                     CASE(registers_that_the_os_does_not_save_are_not_used),
                     CASE(each_extension_is_needed), CASE(vbmi_is_a_feature_of_its_own),
                     CASE(the_bf16_instruction_is_used_on_amd_only),
                     CASE(amx_needs_both_of_its_parts_the_os_and_the_instruction_that_rounds),
                     CASE(only_zen_4_streams_in_its_way));
}
