/* Written from the instruction reference in Intel's manual. It shares no code with the library. */
#define _GNU_SOURCE
#include "emulator.h"

#include <cpuid.h>
#include <errno.h>
#include <immintrin.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { TILES = 8, ROWS = 16, ROW_BYTES = 64, NO_FAULT = 0 };

typedef struct tile_config {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
} tile_config;

static _Thread_local tile_config config;
static _Thread_local uint8_t tiles[TILES][ROWS][ROW_BYTES];
static atomic_bool is_permitted;

amx_controls amx_host;

static bool reports_amx(void) {
    unsigned unused = 0, features = 0, saved = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    if (!(features >> 24 & 1)) return false;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    return saved >> 18 & 1;
}

/* It is asked once, as a virtual machine traps each cpuid. */
bool cpu_has_amx(void) {
    static atomic_int known = -1;
    if (known < 0) known = reports_amx();
    return known;
}

/* The linker sends the library's system calls here. None has more than three arguments. */
long real_syscall(long number, ...) __asm__("__real_syscall");
long watched_syscall(long number, long first, long second, long third) __asm__("__wrap_syscall");
long watched_syscall(long number, long first, long second, long third) {
    if (number != SYS_arch_prctl || first != 0x1023 || second != 18)
        return real_syscall(number, first, second, third);
    __atomic_fetch_add(&amx_host.requests, 1, __ATOMIC_RELAXED);
    if (amx_host.refuses_permission) {
        errno = ENOSPC;
        return -1;
    }
    is_permitted = true;
    return cpu_has_amx() ? real_syscall(number, first, second, third) : 0;
}

/* ---- The instructions. Each gives the signal that it faults with, if it does. ---- */

static int release(void) {
    memset(&config, 0, sizeof config);
    memset(tiles, 0, sizeof tiles);
    return NO_FAULT;
}

static int load_config(const void *from) {
    tile_config given;
    memcpy(&given, from, sizeof given);
    if (given.palette == 0) return release();
    if (given.palette > 1) return SIGSEGV;
    for (size_t i = 0; i < sizeof given.reserved; i++)
        if (given.reserved[i]) return SIGSEGV;
    for (size_t i = 0; i < 16; i++) {
        const bool exists = i < TILES;
        if (given.bytes[i] > (exists ? ROW_BYTES : 0) || given.rows[i] > (exists ? ROWS : 0) ||
            (given.bytes[i] == 0) != (given.rows[i] == 0))
            return SIGSEGV;
    }
    release();
    config = given;
    return NO_FAULT;
}

/* Linux lets a process have a configuration without asking, but no data. */
static bool is_usable(unsigned tile) { return is_permitted && tile < TILES && config.rows[tile]; }

static int zero(unsigned tile) {
    if (!is_usable(tile)) return SIGILL;
    memset(tiles[tile], 0, sizeof tiles[tile]);
    config.start_row = 0;
    return NO_FAULT;
}

static int move_rows(unsigned tile, uint8_t *memory, ptrdiff_t stride, bool stores) {
    if (!is_usable(tile) || config.bytes[tile] % 4 || config.start_row >= config.rows[tile])
        return SIGILL;
    for (ptrdiff_t row = config.start_row; row < config.rows[tile]; row++) {
        if (stores)
            memcpy(memory + row * stride, tiles[tile][row], config.bytes[tile]);
        else
            memcpy(tiles[tile][row], memory + row * stride, config.bytes[tile]);
    }
    config.start_row = 0;
    return NO_FAULT;
}

#define WITH_FMA __attribute__((target("avx2,fma")))

WITH_FMA static __m256 low_of(__m256i pairs) { return (__m256)_mm256_slli_epi32(pairs, 16); }
WITH_FMA static __m256 high_of(__m256i pairs) {
    return (__m256)_mm256_slli_epi32(_mm256_srli_epi32(pairs, 16), 16);
}

/* Eight sums. Sanitizers would only slow it down. */
WITH_FMA __attribute__((no_sanitize("address", "thread", "undefined"))) static void
add_products(uint8_t *sums, const uint8_t *a, const uint8_t *b, size_t pairs) {
    __m256 even = _mm256_setzero_ps(), odd = even;
    for (size_t k = 0; k < pairs; k++) {
        const __m256i x = _mm256_broadcastd_epi32(_mm_loadu_si32(a + 4 * k));
        const __m256i w = _mm256_loadu_si256((const __m256i_u *)(b + k * ROW_BYTES));
        even = _mm256_fmadd_ps(low_of(x), low_of(w), even);
        odd = _mm256_fmadd_ps(high_of(x), high_of(w), odd);
    }
    _mm256_storeu_ps((float *)sums, _mm256_loadu_ps((float *)sums) + (even + odd));
}

static int multiply(unsigned sums, unsigned a, unsigned b) {
    enum { NEAREST_AND_FLUSHING = 0x9FC0 };
    if (!is_usable(sums) || !is_usable(a) || !is_usable(b) || sums == a || sums == b || a == b ||
        config.rows[sums] != config.rows[a] || config.bytes[sums] != config.bytes[b] ||
        config.bytes[a] != 4 * config.rows[b] || config.bytes[sums] % 4)
        return SIGILL;
    _mm_setcsr(NEAREST_AND_FLUSHING); /* the thread's own mode returns with the handler */
    for (size_t row = 0; row < config.rows[sums]; row++)
        for (size_t half = 0; half < ROW_BYTES; half += ROW_BYTES / 2)
            add_products(tiles[sums][row] + half, tiles[a][row], tiles[b][0] + half,
                         config.rows[b]);
    if (amx_host.multiplies_wrongly && sums == 3) tiles[sums][ROWS - 1][ROW_BYTES - 2] ^= 1;
    config.start_row = 0;
    return NO_FAULT;
}

/* ---- Decoding ---- */

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

typedef struct instruction {
    unsigned opcode, prefix;
    unsigned reg, rm, vvvv;
    bool has_memory, has_sib;
    uintptr_t base;  /* with the displacement */
    ptrdiff_t index; /* times its scale */
    size_t length;
} instruction;

static greg_t value_of(const greg_t *registers, unsigned number) {
    static const int places[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                   REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                   REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[places[number]];
}

/* Gives false for anything but a three-byte VEX prefix into the map 0F38, with W and L clear, and
 * for addresses without a base register, which the library's constraints rule out. */
static bool decode(const uint8_t *code, const greg_t *registers, instruction *to) {
    if (code[0] != 0xC4 || (code[1] & 0x1F) != 2 || (code[2] & 0x84)) return false;
    const unsigned extensions = ~code[1], mod = code[4] >> 6, high_base = extensions >> 2 & 8;
    *to = (instruction){.opcode = code[3],
                        .prefix = code[2] & 3,
                        .reg = (code[4] >> 3 & 7) | (extensions >> 4 & 8),
                        .rm = (code[4] & 7) | high_base,
                        .vvvv = ~code[2] >> 3 & 15,
                        .has_memory = mod != 3,
                        .has_sib = mod != 3 && (code[4] & 7) == 4,
                        .length = 5};
    if (!to->has_memory) return true;
    unsigned base = to->rm;
    if (to->has_sib) {
        const unsigned sib = code[to->length++], index = (sib >> 3 & 7) | (extensions >> 3 & 8);
        base = (sib & 7) | high_base;
        if (index != 4) to->index = (ptrdiff_t)value_of(registers, index) * (1 << (sib >> 6));
    }
    if (mod == 0 && base % 8 == 5) return false;
    int32_t displacement = 0;
    if (mod == 1) displacement = (code[to->length] ^ 0x80) - 0x80;
    if (mod == 2) memcpy(&displacement, code + to->length, sizeof displacement);
    to->length += mod * mod;
    to->base = (uintptr_t)(value_of(registers, base) + displacement);
    return true;
}

static int execute(instruction i) {
    uint8_t *const base = (uint8_t *)i.base; /* NOLINT(performance-no-int-to-ptr) */
    if (i.opcode == 0x5C && i.prefix == PREFIX_F3 && !i.has_memory)
        return multiply(i.reg, i.rm, i.vvvv);
    if (i.vvvv) return SIGILL;
    if (i.opcode == 0x4B && i.prefix != NO_PREFIX && i.has_sib)
        return move_rows(i.reg, base, i.index, i.prefix == PREFIX_F3);
    if (i.opcode != 0x49) return SIGILL;
    if (i.prefix == PREFIX_F2 && !i.has_memory && i.rm == 0) return zero(i.reg);
    if (i.reg) return SIGILL;
    if (i.prefix == NO_PREFIX && i.has_memory) return load_config(base + i.index);
    if (i.prefix == NO_PREFIX && i.rm == 0) return release();
    if (i.prefix != PREFIX_66 || !i.has_memory) return SIGILL;
    memcpy(base + i.index, &config, sizeof config);
    return NO_FAULT;
}

/* A signal costs more than an instruction does, so neighbours are carried out in one. */
static void emulate(int number, siginfo_t *info, void *context) {
    (void)info;
    greg_t *const registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    int fault = number;
    instruction next;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    while (decode((const uint8_t *)registers[REG_RIP], registers, &next) &&
           (next.opcode == 0x49 || next.opcode == 0x4B || next.opcode == 0x5C)) {
        fault = execute(next);
        if (fault) break;
        registers[REG_RIP] += (greg_t)next.length;
    }
    if (!fault) return;
    signal(fault, SIG_DFL);
    raise(fault);
}

void install_amx_handler(void) {
    const struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO | SA_NODEFER};
    if (!cpu_has_amx()) sigaction(SIGILL, &action, NULL);
}
