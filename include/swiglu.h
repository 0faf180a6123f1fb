/* swiglu: the gated feed-forward layer of transformers, on the CPU.
 *
 *     y = down(silu(gate x) * (up x))          gate = W1, up = V, down = W2
 *
 * Three levels, each useful alone:
 *     1. sizes and element-wise kernels
 *     2. the f32 layer, forward and backward: for training its weights
 *     3. layers of every weight type: for inference, and for training adapters on frozen weights.
 *        These need no BLAS. For speed, set `fast`
 *
 * Rules for every call:
 * - Fill structs with designated initialisers. Zero is each field's default, and structs grow only
 *   at the end.
 * - A field that is set but means nothing to the call is refused, unless a comment says that it is
 *   ignored. So that one struct can serve several calls, these are accepted too, if they are valid:
 *   in a size query, what cannot change the size; in backward, y; `gemm` where nothing is
 *   multiplied; a description's thread fields where nothing is packed; and a batch's stride, or the
 *   gradients' `accumulate` and `accumulate_dx`, where that array is not used.
 * - Arrays are row-major. A weight matrix is [out, in], as PyTorch and GGUF store it. A stride is
 *   the distance from one row to the next, in floats unless its name says bytes; 0 means dense.
 *   Nothing needs more alignment than its own element, and quantised blocks need none.
 * - An output may share no memory with another argument, except where a call says so.
 * - A refused call changes no output. The library never prints or exits.
 * - Our kernels round to nearest, whatever the caller's floating-point mode, which they leave as
 *   they found it. On x86-64 and AArch64 they treat subnormal numbers as zero; conversions do not.
 */
#ifndef SWIGLU_H
#define SWIGLU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SWIGLU_VERSION "0.3.0"
#define SWIGLU_VERSION_NUMBER 3000 /* major * 1000000 + minor * 1000 + patch, for #if */

/* The SWIGLU_VERSION of the library that was linked. */
const char *swiglu_version(void);

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum swiglu_status {
    SWIGLU_OK = 0,
    SWIGLU_ERROR_ARGUMENT = 1,    /* null, zero, out of range, or set where it means nothing */
    SWIGLU_ERROR_TOO_LARGE = 2,   /* a size overflows, or is past a stated limit */
    SWIGLU_ERROR_BUFFER = 3,      /* a buffer is smaller than its size query says */
    SWIGLU_ERROR_OVERLAP = 4,     /* an output shares memory with another argument */
    SWIGLU_ERROR_UNSUPPORTED = 5, /* this build lacks a weight type, its encoder, or BLAS */
    SWIGLU_ERROR_MEMORY = 6       /* an allocation failed */
} swiglu_status;

/* Why this thread's last refused call was refused, with the argument's name and the numbers. */
const char *swiglu_last_error(void);

/* ---- The machine ----------------------------------------------------------------------------- */

/* The instruction set in use: "portable", "avx2", "avx2-vnni", "avx512", "avx512-vnni",
 * "avx512-bf16", "avx512-amx", "neon", "neon-dot", "neon-i8mm" or "simd128". It is the best that
 * the CPU and the OS allow. To lower it, set the environment variable SWIGLU_ISA to one of these
 * names before the first call; other values are ignored. The one-file build has only the set that
 * its flags name.
 *
 * Only a batch with `mixed_precision` uses AMX. The first run that wants it asks the OS, which is
 * our one effect on the whole process: Linux then makes larger signal frames, and refuses small
 * alternate signal stacks. If the OS says no, or a trial product is wrong, "avx512-amx" becomes
 * "avx512-vnni". A thread's tile configuration is left as it was found, but not its tiles' data. */
const char *swiglu_isa(void);

/* Calls that use threads take three fields:
 *     threads       1 stays on the calling thread. 0 is OpenMP's default, within a container's CPU
 *                   quota. At most SWIGLU_MAX_THREADS. OpenMP is never asked for more threads than
 *                   there are CPUs. Without a pool, a call stays on the calling thread in a build
 *                   without OpenMP, in a forked child whose parent had threads, and inside a
 *                   parallel region unless nesting is enabled.
 *     parallel_for  replaces OpenMP with a pool: swiglu_pool_run, or your own. With ours, 0 threads
 *                   are all of the pool's; yours needs `threads` set.
 *     pool          is handed to parallel_for.
 * parallel_for must equal
 *     for (size_t i = 0; i < n_tasks; i++) fn(arg, i);
 * in any order and on any threads, and return when all are done. n_tasks never exceeds `threads`,
 * and tasks never wait for each other. A call or a task uses under 64 KB of stack. Linking OpenBLAS
 * takes 60 KB more from every thread's stack, so give threads 128 KB then. */
#define SWIGLU_MAX_THREADS 1024
typedef void (*swiglu_task)(void *arg, size_t index);
typedef void (*swiglu_parallel_for)(void *pool, size_t n_tasks, swiglu_task fn, void *arg);

/* A pool for engines that have none, and the better choice on a busy machine. Its caller works too,
 * and waits only for tasks that have started. Idle workers spin briefly and then sleep. Several
 * threads may use one pool at once. A forked child runs an inherited pool's loops alone.
 *     batch.parallel_for = swiglu_pool_run; batch.pool = pool; */
typedef struct swiglu_pool swiglu_pool;

/* `threads` counts the caller. 0 stands for the CPUs that the process may really use. */
swiglu_status swiglu_pool_create(int threads, swiglu_pool **pool);
/* A swiglu_parallel_for, which also serves your own loops, of any number of tasks. */
void swiglu_pool_run(void *pool, size_t n_tasks, swiglu_task fn, void *arg);
void swiglu_pool_destroy(swiglu_pool *pool); /* null is fine */

/* ---- Describing a layer ---------------------------------------------------------------------- */

typedef enum swiglu_function {
    SWIGLU_SWISH = 0,     /* g sigmoid(beta g): SiLU, and so SwiGLU, at beta = 1 */
    SWIGLU_SIGMOID = 1,   /* the original GLU */
    SWIGLU_GELU = 2,      /* the exact form, with erf */
    SWIGLU_GELU_TANH = 3, /* the tanh form: Gemma, T5 v1.1, GPT-2 */
    SWIGLU_RELU = 4,
    SWIGLU_RELU_SQUARED = 5 /* max(g, 0)^2: Nemotron, BitNet */
} swiglu_function;

/* hidden = min(function(min(g, gate_max)), function_max) *
 *          (clamp(u, -up_limit, up_limit) + up_offset)
 * All zero is SwiGLU. gpt-oss is {.beta = 1.702f, .gate_max = 7, .up_limit = 7, .up_offset = 1}.
 * A plain layer takes only `function` and `beta`. */
typedef struct swiglu_activation {
    swiglu_function function;
    float beta;     /* SWIGLU_SWISH only. 0 stands for 1; FLT_MIN gives the limit, g / 2 */
    float gate_max; /* 0 stands for no limit */
    float up_limit; /* 0 stands for no limit */
    float up_offset;
    float function_max; /* 0 stands for no limit */
} swiglu_activation;

typedef enum swiglu_form {
    SWIGLU_GATED = 0,      /* y = down(act(gate x) * (up x)) */
    SWIGLU_PLAIN = 1,      /* y = down(act(up x)); there is no gate */
    SWIGLU_GATED_UNIT = 2, /* y = act(gate x) * (up x); there is no down, and y is d_hidden wide */
    SWIGLU_PROJECTION = 3  /* y = up x, d_hidden wide: a model's other matrices */
} swiglu_form;

/* Who multiplies matrices at level 2. Level 3 uses our kernels, and refuses SWIGLU_GEMM_BLAS.
 * OpenBLAS threads by its own setting, which we never change. Beside its pthread build, our own
 * passes stay on the calling thread. The default is OpenBLAS where it is built in, but ours
 * wherever OpenBLAS would hang, crawl or ignore the call's thread fields. A workspace sized for the
 * default serves either. */
typedef enum swiglu_gemm {
    SWIGLU_GEMM_DEFAULT = 0,
    SWIGLU_GEMM_BLAS = 1,   /* OpenBLAS */
    SWIGLU_GEMM_BUILTIN = 2 /* ours: outputs and gradients have the same bits for any threads */
} swiglu_gemm;

typedef struct swiglu_config {
    size_t d_model;
    size_t d_hidden;
    swiglu_form form;
    swiglu_activation activation;
    swiglu_gemm gemm;
} swiglu_config;

/* ---- Level 1: sizes -------------------------------------------------------------------------- */

/* Llama's rule: floor(8 d_model / 3), times `multiplier` (0 for none) and truncated, rounded up to
 * `multiple_of` (0 for 128). Returns 0 if the arguments are invalid or the result overflows. */
size_t swiglu_hidden_dim(size_t d_model, size_t multiple_of, double multiplier);

typedef struct swiglu_counts {
    size_t parameters;       /* in the matrices */
    size_t bias_parameters;  /* more, if every projection has a bias */
    uint64_t forward_flops;  /* of the products; a multiply-add counts as two */
    uint64_t backward_flops; /* for every gradient, from saved projections */
    size_t activation_bytes; /* what training keeps from forward to backward, apart from x */
} swiglu_counts;

swiglu_status swiglu_count(const swiglu_config *config, size_t tokens, swiglu_counts *counts);

/* ---- Level 1: element-wise kernels ----------------------------------------------------------- */

/* y[i] = f(x[i]) and dx[i] = f'(x[i]) dy[i], on the calling thread. An output may be an input. */
void swiglu_silu(size_t n, const float *x, float *y);
void swiglu_silu_backward(size_t n, const float *x, const float *dy, float *dx);
void swiglu_gelu(size_t n, const float *x, float *y);
void swiglu_gelu_backward(size_t n, const float *x, const float *dy, float *dx);
void swiglu_gelu_tanh(size_t n, const float *x, float *y);
void swiglu_gelu_tanh_backward(size_t n, const float *x, const float *dy, float *dx);

/* Three [tokens, width] arrays. Gate and up may be the halves of one array's rows. */
typedef struct swiglu_gating {
    size_t tokens;
    size_t width;
    const float *gate;
    const float *up;
    float *hidden; /* may be gate or up, with the same stride. Backward ignores it */
    size_t gate_stride, up_stride, hidden_stride;
    int threads;
    swiglu_parallel_for parallel_for;
    void *pool;
} swiglu_gating;

/* Each gradient has the stride of its value. An output may be any one of the three inputs, with
 * the same stride. */
typedef struct swiglu_gating_grads {
    const float *dhidden;
    float *dgate; /* optional */
    float *dup;   /* optional */
} swiglu_gating_grads;

/* hidden = act(gate) * up, in one pass. */
swiglu_status swiglu_gate(const swiglu_activation *act, const swiglu_gating *gating);
swiglu_status swiglu_gate_backward(const swiglu_activation *act, const swiglu_gating *gating,
                                   const swiglu_gating_grads *grads);

/* ---- A batch of tokens, for levels 2 and 3 --------------------------------------------------- */

typedef struct swiglu_magnitudes {
    float mean;        /* of |value|, over the finite values */
    float max;         /* likewise */
    float near_zero;   /* the share of all values with |value| < the monitor's threshold */
    size_t non_finite; /* how many are infinite or NaN */
} swiglu_magnitudes;

/* What forward saw. A growing `max` warns of a blow-up before the loss shows it. */
typedef struct swiglu_monitor {
    float threshold;          /* in: what counts as near zero. 0 stands for 1e-3 */
    swiglu_magnitudes gate;   /* out: of act(gate x); without a gate, the same as hidden */
    swiglu_magnitudes hidden; /* out: of down's input, or of y where there is no down */
} swiglu_monitor;

/* LoRA: an [out, in] matrix W acts as W + scale B A. All zero is no adapter. */
typedef struct swiglu_adapter {
    const float *a; /* [rank, in] */
    const float *b; /* [out, rank] */
    size_t rank;
    float scale; /* finite. 0 stands for 1. PEFT's is lora_alpha / r */
} swiglu_adapter;

/* Each is optional. A linear layer's matrix is `up`, as in SWIGLU_PROJECTION. */
typedef struct swiglu_adapters {
    swiglu_adapter gate, up, down;
} swiglu_adapters;

typedef struct swiglu_batch {
    size_t tokens;  /* may be 0; x, y and their gradients may then be null */
    const float *x; /* [tokens, d_model] */
    /* [tokens, d_model], but d_hidden wide for a gated unit or a projection. For a linear layer, x
     * is d_in wide and y d_out. At level 3, y may be x if they have the same width and stride. */
    float *y;
    size_t x_stride, y_stride;

    int threads;
    swiglu_parallel_for parallel_for;
    void *pool;

    /* Scratch memory, of any alignment, for one call at a time. With it our code allocates nothing,
     * though OpenBLAS and OpenMP may; without it, we allocate for that call. The size queries read
     * `tokens`, the thread fields, the adapters' ranks, `mixed_precision` and whether `saved` is
     * set. Their answer also serves fewer tokens or threads and lower ranks, and stops growing at
     * 512 tokens. */
    void *workspace;
    size_t workspace_bytes;

    /* Forward fills `saved`, which is opaque and aligned like a float, and backward reads it for
     * the same config, weights, adapters and x. Without it, backward recomputes. Its size is
     * swiglu_saved_bytes. At level 3 it is for one swiglu_layer, and not for a linear layer. A
     * projection saves nothing, and ignores it. */
    void *saved;
    size_t saved_bytes;
    swiglu_monitor *monitor; /* level 2 only, and optional. swiglu_backward ignores it */

    /* Level 3 only: y = scale * result, or y += scale * result. */
    bool accumulate;
    float scale; /* finite. 0 stands for 1, so skip the call for a true zero */

    /* Optional, for one layer or one linear layer at level 3; experts have their own. They are read
     * in place at each call, and their inputs are never rounded. */
    const swiglu_adapters *adapters;

    /* For levels 2 and 3, forward and backward; calibration, RMSNorm and attention refuse it. Each
     * matrix's product may round both of its sides to bf16, or a quantised matrix's input to 8
     * bits, whichever is fastest for this CPU, type and batch. Where neither gains, nothing
     * changes. Bits then depend on the CPU and the batch, but on our kernels never on the threads.
     *
     * Sums stay in f32, and beside their rounding each term w x is off by at most |w x| / 128 or,
     * with 8 bits, by |w| / 254 times the largest magnitude among x's 32 inputs. Backward in 8 bits
     * rounds the weights too: each value of either side is off by at most 1 / 108 of the largest
     * among its 32. In bf16, a magnitude above 3.39e38 may become infinite. At level 2, weights and
     * gradients stay in f32, and OpenBLAS never rounds: see swiglu_gemm. */
    bool mixed_precision;
} swiglu_batch;

/* ---- Level 2: the f32 layer, forward and backward -------------------------------------------- */

typedef struct swiglu_weights {
    const float *gate;                            /* [d_hidden, d_model] */
    const float *up;                              /* [d_hidden, d_model] */
    const float *down;                            /* [d_model, d_hidden] */
    const float *gate_bias, *up_bias, *down_bias; /* each optional */
} swiglu_weights;

/* Every output is optional, and has the shape of its value. */
typedef struct swiglu_grads {
    const float *dy; /* with the batch's y_stride */
    float *dx;       /* with the batch's x_stride. It may be dy, with the same stride */
    float *gate, *up, *down;
    float *gate_bias, *up_bias, *down_bias;
    bool accumulate;    /* += for the weights and biases */
    bool accumulate_dx; /* += for dx */
} swiglu_grads;

swiglu_status swiglu_forward(const swiglu_config *config, const swiglu_weights *weights,
                             const swiglu_batch *batch);

/* For weights that are trained; frozen ones have swiglu_layer_backward. It ignores the batch's y,
 * and never changes what was saved. It reads no bias but those of gate and up, and those only to
 * recompute, so otherwise a bias's gradient needs no bias. */
swiglu_status swiglu_backward(const swiglu_config *config, const swiglu_weights *weights,
                              const swiglu_batch *batch, const swiglu_grads *grads);

/* Exact sizes, for separate and fused weights alike. Backward's workspace also serves forward. */
swiglu_status swiglu_saved_bytes(const swiglu_config *config, size_t tokens, size_t *bytes);
swiglu_status swiglu_forward_workspace_bytes(const swiglu_config *config, const swiglu_batch *batch,
                                             size_t *bytes);
swiglu_status swiglu_backward_workspace_bytes(const swiglu_config *config,
                                              const swiglu_batch *batch, size_t *bytes);

/* The order of the rows in a fused matrix, and of the values in its bias. */
typedef enum swiglu_layout {
    SWIGLU_GATE_FIRST = 0, /* Phi-3, DINOv2 */
    SWIGLU_UP_FIRST = 1,   /* diffusers, timm */
    SWIGLU_INTERLEAVED = 2 /* gate in the even rows: gpt-oss */
} swiglu_layout;

/* Gate and up as one matrix, so that one product gives both. For the gated forms. */
typedef struct swiglu_fused_weights {
    const float *gate_up; /* [2 d_hidden, d_model] */
    const float *down;
    const float *gate_up_bias, *down_bias;
    swiglu_layout layout;
} swiglu_fused_weights;

typedef struct swiglu_fused_grads {
    const float *dy;
    float *dx;
    float *gate_up, *down;
    float *gate_up_bias, *down_bias;
    bool accumulate;
    bool accumulate_dx;
} swiglu_fused_grads;

swiglu_status swiglu_fused_forward(const swiglu_config *config, const swiglu_fused_weights *weights,
                                   const swiglu_batch *batch);
swiglu_status swiglu_fused_backward(const swiglu_config *config,
                                    const swiglu_fused_weights *weights, const swiglu_batch *batch,
                                    const swiglu_fused_grads *grads);

/* Copy two [rows, columns] arrays into one [2 rows, columns] array, and back, bit for bit.
 * `rows` is d_hidden; `columns` is d_model for weights and 1 for biases. */
swiglu_status swiglu_fuse(swiglu_layout layout, size_t rows, size_t columns, const float *gate,
                          const float *up, float *gate_up);
swiglu_status swiglu_unfuse(swiglu_layout layout, size_t rows, size_t columns, const float *gate_up,
                            float *gate, float *up);

/* ---- Level 2: the rest of a residual block --------------------------------------------------- */

/* y = x / sqrt(mean(x^2) + epsilon) * weight, for each token. */
typedef struct swiglu_norm {
    const float *weight; /* [width]. Hugging Face stores Gemma's minus 1: add 1 first */
    float epsilon;       /* 0 stands for 1e-5; FLT_MIN for next to none */
} swiglu_norm;

typedef struct swiglu_norm_grads {
    const float *dy;
    float *dx;     /* optional. It may be dy, with the same stride */
    float *weight; /* optional */
    bool accumulate;
    bool accumulate_dx;
} swiglu_norm_grads;

/* These read the batch's tokens, x, y, strides and thread fields, and never allocate. y may be x,
 * with the same stride; backward needs the original x, and ignores y. */
swiglu_status swiglu_rmsnorm(size_t width, const swiglu_norm *norm, const swiglu_batch *batch);
swiglu_status swiglu_rmsnorm_backward(size_t width, const swiglu_norm *norm,
                                      const swiglu_batch *batch, const swiglu_norm_grads *grads);

/* Fills `values` from a normal distribution of standard deviation `stddev` (1e-20 to 1e20; 0 stands
 * for 0.02), cut off at three times that. values[i] depends only on seed, stddev and i, on every
 * platform. */
swiglu_status swiglu_init_normal(size_t n, float *values, uint64_t seed, float stddev);

/* ---- Level 3: weight types ------------------------------------------------------------------- */

/* Numbered as in GGUF, so a file's type id can be cast. Types that GGUF lacks start at 1000. */
typedef enum swiglu_type {
    SWIGLU_F32 = 0,
    SWIGLU_F16 = 1,
    SWIGLU_Q4_0 = 2,
    SWIGLU_Q4_1 = 3,
    SWIGLU_Q5_0 = 6,
    SWIGLU_Q5_1 = 7,
    SWIGLU_Q8_0 = 8,
    SWIGLU_Q2_K = 10,
    SWIGLU_Q3_K = 11,
    SWIGLU_Q4_K = 12,
    SWIGLU_Q5_K = 13,
    SWIGLU_Q6_K = 14,
    SWIGLU_IQ2_XXS = 16,
    SWIGLU_IQ2_XS = 17,
    SWIGLU_IQ3_XXS = 18,
    SWIGLU_IQ1_S = 19,
    SWIGLU_IQ4_NL = 20,
    SWIGLU_IQ3_S = 21,
    SWIGLU_IQ2_S = 22,
    SWIGLU_IQ4_XS = 23,
    SWIGLU_IQ1_M = 29,
    SWIGLU_BF16 = 30,
    SWIGLU_TQ1_0 = 34,
    SWIGLU_TQ2_0 = 35,
    SWIGLU_MXFP4 = 39,
    SWIGLU_NVFP4 = 40,
    SWIGLU_Q1_0 = 41,
    SWIGLU_Q2_0 = 42,
    SWIGLU_F8_E4M3 = 43,
    SWIGLU_I8_GROUPED = 1000 /* int8 values, and apart from them an f32 scale for each group */
} swiglu_type;

typedef struct swiglu_type_info {
    const char *name;    /* "Q4_K". GGUF's other types have a name too; null for an unknown id */
    bool supported;      /* layers and swiglu_decode take it. If not, the rest is zero */
    bool encodable;      /* swiglu_encode makes it */
    size_t block_length; /* a row is a whole number of blocks of this many weights; 1 for floats */
    size_t block_bytes;
} swiglu_type_info;

swiglu_type_info swiglu_describe_type(swiglu_type type);

/* The size of one dense row, without separate scales. */
swiglu_status swiglu_row_bytes(swiglu_type type, size_t columns, size_t *bytes);

typedef struct swiglu_linear swiglu_linear;

/* A view of an [out, in] matrix in your memory. A fused matrix is two views: for interleaved rows,
 * up starts one row after gate, and both have twice the stride and a bias_stride of 2. */
typedef struct swiglu_matrix {
    const void *data;
    swiglu_type type;
    size_t row_stride_bytes;
    const float *bias;  /* optional: [out] */
    size_t bias_stride; /* from one value to the next */

    /* SWIGLU_I8_GROUPED only */
    const float *scales; /* [out, in / group_size] */
    size_t scales_stride;
    size_t group_size; /* a multiple of 32 that divides the row */

    bool transposed; /* the data is [in, out]. For floats; a layer needs `pack` or `fast` */

    /* Multiplies the whole matrix, and not its bias. It is finite, and 0 stands for 1. */
    float scale;

    /* In place of the fields above: the matrix of a packed linear layer, with its scale and bias.
     * If it lacks one of those two, you may set that here. The matrix is not copied, so that layer
     * must outlive this one. Pack each matrix this way as you load it, and make layers of them
     * afterwards. */
    const swiglu_linear *packed;
} swiglu_matrix;

/* Writes the matrix's exact values, times its scale, as dense f32 [rows, columns]. It takes no
 * bias, and no packed matrix. */
swiglu_status swiglu_decode(const swiglu_matrix *matrix, size_t rows, size_t columns,
                            float *values);

typedef struct swiglu_encoding {
    swiglu_type type; /* f32, f16, bf16, Q8_0, Q4_0 or Q4_K */
    size_t rows, columns;
    const float *values; /* dense. A quantised type refuses values that it cannot hold */
    /* Optional, for quantised types: [columns], how much an error in each column matters.
     * Only the ratios count. swiglu_layer_calibrate gathers it. */
    const float *importance;
    int threads;
    swiglu_parallel_for parallel_for;
    void *pool;
} swiglu_encoding;

/* Writes dense rows of swiglu_row_bytes each. */
swiglu_status swiglu_encode(const swiglu_encoding *encoding, void *data, size_t data_bytes);

/* Round to nearest, ties to even; NaN stays NaN. On the calling thread, and not in place. */
void swiglu_f32_to_f16(size_t n, const float *x, uint16_t *y);
void swiglu_f16_to_f32(size_t n, const uint16_t *x, float *y);
void swiglu_f32_to_bf16(size_t n, const float *x, uint16_t *y);
void swiglu_bf16_to_f32(size_t n, const uint16_t *x, float *y);

/* ---- Level 3: the inference layer ------------------------------------------------------------ */

/* A layer is immutable: many threads may run it at once.
 *
 * Same bits: within one release, a packed layer gives a token the same output whatever the batch,
 * the token's place in it, the thread count, and whether AVX2, AVX-512 or NEON ran. Exempt are a
 * NaN's sign and payload, between x86 and Arm a step that rounds up to exactly FLT_MIN, and a batch
 * with `mixed_precision`.
 * A borrowed layer's output does not depend on the thread count. */
typedef struct swiglu_layer swiglu_layer;

typedef struct swiglu_layer_desc {
    swiglu_matrix gate, up, down; /* in any mix of types */

    /* For speed, set `fast`, at the end of this struct. The next three flags are its parts, for
     * when you want only some of them. */

    /* false: borrow. The layer reads your arrays at every run, so they must outlive it.
     * true: copy everything, once, into a faster layout. Your arrays may then be freed. A float
     * matrix whose values are all bf16 usually takes about 12 bits a weight, with no loss. */
    bool pack;

    /* Round the input of each quantised matrix to 8 bits, 32 values to a scale: faster, and less
     * exact. At least one matrix must be quantised. */
    bool int8_activations;

    /* Round the input of each bf16 matrix to bf16: less exact, and faster where swiglu_isa() is
     * "avx512-bf16". At least one matrix must be bf16. */
    bool bf16_activations;

    bool normalize; /* apply RMSNorm to x first, as `norm` says */
    swiglu_norm norm;

    /* Optional: where the layer lives, of any alignment. Creating it then allocates nothing, and
     * destroying it is optional. It holds pointers, so it cannot be moved or stored. */
    void *memory;
    size_t memory_bytes;

    /* For packing. Each run names its own threads. */
    int threads;
    swiglu_parallel_for parallel_for;
    void *pool;

    /* The fast path, whatever the types: `pack`, and whichever of int8_activations and
     * bf16_activations a matrix can use. No type refuses it. */
    bool fast;
} swiglu_layer_desc;

/* How much memory the layer takes, be it yours or the library's. If its floats pack into 12 bits,
 * the end of that memory is left untouched. The description must be whole, with its data. */
swiglu_status swiglu_layer_bytes(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t *bytes);
swiglu_status swiglu_layer_create(const swiglu_config *config, const swiglu_layer_desc *desc,
                                  swiglu_layer **layer);
swiglu_status swiglu_layer_workspace_bytes(const swiglu_layer *layer, const swiglu_batch *batch,
                                           size_t *bytes);
swiglu_status swiglu_layer_run(const swiglu_layer *layer, const swiglu_batch *batch);
void swiglu_layer_destroy(swiglu_layer *layer); /* null is fine */

/* Sums of squares over sample tokens, for swiglu_encoding's `importance`. Each is optional. */
typedef struct swiglu_importance {
    float *input;  /* [d_model], after the norm: for gate and up */
    float *hidden; /* [d_hidden]: for down */
} swiglu_importance;

/* swiglu_layer_run that also adds to the sums, which you zero first. For f32 activations. */
swiglu_status swiglu_layer_calibrate(const swiglu_layer *layer, const swiglu_batch *batch,
                                     const swiglu_importance *importance);

/* One rank's share of a layer's hidden units, as views into the same arrays. */
typedef struct swiglu_shard {
    swiglu_config config;
    swiglu_layer_desc desc; /* without `memory` */
    size_t first_hidden;    /* it has config.d_hidden units from this one on */
} swiglu_shard;

/* Splits on down's block boundaries, as evenly as they allow; floats count as blocks of 32 where
 * they can, and so does grouped int8 with one scale for each row. Every rank takes the same x, and
 * their outputs add up to the whole layer's: only rank 0 has the down bias. It needs a down
 * projection, and matrices that are not `packed`. */
swiglu_status swiglu_layer_shard(const swiglu_config *config, const swiglu_layer_desc *desc,
                                 size_t rank, size_t ranks, swiglu_shard *shard);

/* ---- Level 3: mixture of experts ------------------------------------------------------------- */

/* A shared expert is one more layer, which every token chooses. */
typedef struct swiglu_experts {
    /* [count], of one d_model. Each has a down projection, or else all are projections of one
     * d_hidden. Those that nobody chose may be null, but not all */
    swiglu_layer *const *layers;
    size_t count;
    size_t per_token;      /* at most 256 */
    const int32_t *chosen; /* [tokens, per_token] indices into layers, or -1 for none */
    const float *weights;  /* [tokens, per_token]. Here 0 is 0, and adds nothing even to a NaN */
    /* Optional: [count], in place of the batch's adapters. Those of a null layer are ignored. */
    const swiglu_adapters *adapters;
} swiglu_experts;

/* A token's result is the sum of weight * layer(x) over its experts, in ascending order of their
 * index, so the same-bits promise holds. An expert that it names twice counts twice. The size query
 * ignores `chosen` and `weights`. */
swiglu_status swiglu_experts_workspace_bytes(const swiglu_experts *experts,
                                             const swiglu_batch *batch, size_t *bytes);
swiglu_status swiglu_experts_run(const swiglu_experts *experts, const swiglu_batch *batch);

/* ---- Level 3: a linear layer ----------------------------------------------------------------- */

/* y = weight x + bias, on the same kernels and with the same promises. x is d_in wide and y d_out;
 * y may be x where they are equal. The other fields are as in swiglu_layer_desc: for speed, set
 * `fast`. */
typedef struct swiglu_linear_desc {
    size_t d_in, d_out;
    swiglu_matrix weight;
    bool pack;
    bool int8_activations, bf16_activations;
    bool normalize;
    swiglu_norm norm;
    void *memory;
    size_t memory_bytes;
    int threads;
    swiglu_parallel_for parallel_for;
    void *pool;
    bool fast;
} swiglu_linear_desc;

swiglu_status swiglu_linear_bytes(const swiglu_linear_desc *desc, size_t *bytes);
swiglu_status swiglu_linear_create(const swiglu_linear_desc *desc, swiglu_linear **linear);
swiglu_status swiglu_linear_workspace_bytes(const swiglu_linear *linear, const swiglu_batch *batch,
                                            size_t *bytes);
swiglu_status swiglu_linear_run(const swiglu_linear *linear, const swiglu_batch *batch);
void swiglu_linear_destroy(swiglu_linear *linear);

/* How much of the start of its memory a linear layer took: swiglu_linear_bytes, or less if its
 * weights were compressed. You may use the rest of your `memory` for something else. */
swiglu_status swiglu_linear_used_bytes(const swiglu_linear *linear, size_t *bytes);

/* Several linear layers on one input, such as Q, K and V. The call equals swiglu_linear_run for
 * each, bit for bit, but normalises and rounds x once, and multiplies in one round of tasks. */
typedef struct swiglu_linears {
    swiglu_linear *const *layers; /* [count], of one d_in and with equal norms, if any */
    size_t count;                 /* at most 16 */
    float *const *y;         /* [count]. None may be x. Leave the batch's y and y_stride unset */
    const size_t *y_strides; /* optional: [count] */
} swiglu_linears;

/* The size query ignores `y` and `y_strides`. */
swiglu_status swiglu_linears_workspace_bytes(const swiglu_linears *linears,
                                             const swiglu_batch *batch, size_t *bytes);
swiglu_status swiglu_linears_run(const swiglu_linears *linears, const swiglu_batch *batch);

/* ---- Level 3: attention ---------------------------------------------------------------------- */

/* For each token and head, y = softmax(cap(scale * keys q) + mask) values. The queries q are the
 * batch's x, [tokens, heads * key_width], and y is [tokens, heads * value_width]. y may be x if
 * they have the same width and stride.
 *
 * Nothing is rounded, and sums are in f32. The bits do not depend on the threads. A token that sees
 * no row gives zeros, and a row may hold anything for the tokens that do not see it. */
typedef struct swiglu_attention {
    size_t heads;
    size_t cache_heads; /* divides heads, and serves so many neighbours. 0 stands for heads */
    size_t key_width, value_width; /* of a head: at most 8192. A value_width of 0 is key_width */

    /* Views of your cache, [rows, cache_heads * width], with only data, type and row_stride_bytes.
     * f32, f16, bf16, Q8_0 and Q4_0 are fast, and GGUF's other types work. */
    size_t rows; /* may be 0 */
    swiglu_matrix keys, values;
    /* From one head to the next, if they do not lie side by side. A dense row is then one head's.
     */
    size_t key_head_stride_bytes, value_head_stride_bytes;
    /* Optional: [rows]. Row i then lies at this row of the views, or is hidden if that is negative.
     */
    const int32_t *row_indices;

    /* The tokens are the last rows, and each sees up to its own. With a window, it sees only so
     * many, its own included. */
    bool causal;
    size_t window; /* 0 for none */
    /* Optional: a view of [tokens, rows] f32, f16 or bf16, for all heads. -INFINITY hides a row. */
    swiglu_matrix mask;

    float scale;        /* finite. 0 stands for 1 / sqrt(key_width) */
    float soft_cap;     /* cap(s) = soft_cap * tanh(s / soft_cap). 0 for none */
    const float *sinks; /* optional: [heads]. One more score for the softmax, without a value */
} swiglu_attention;

/* The size query reads only the heads and the widths of `attention`, so its answer serves any
 * cache. Both refuse the batch's `saved`, `monitor`, `accumulate`, `scale`, `adapters` and
 * `mixed_precision`. */
swiglu_status swiglu_attend_workspace_bytes(const swiglu_attention *attention,
                                            const swiglu_batch *batch, size_t *bytes);
swiglu_status swiglu_attend(const swiglu_attention *attention, const swiglu_batch *batch);

/* ---- Level 3: backward through frozen weights ------------------------------------------------ */

typedef struct swiglu_adapter_grads {
    float *a, *b;
} swiglu_adapter_grads;

/* Every output is optional, and has the shape of its value. For a residual block, let dx be dy and
 * set accumulate_dx. */
typedef struct swiglu_layer_grads {
    const float *dy; /* with the batch's y_stride */
    float *dx;       /* with the batch's x_stride. It may be dy, with the same stride */
    swiglu_adapter_grads gate, up, down;
    bool accumulate;    /* += for the adapters */
    bool accumulate_dx; /* += for dx */
} swiglu_layer_grads;

/* For frozen weights; trained ones have swiglu_backward.
 * The gradients of a run on the same batch, whose x must be the original. These calls ignore
 * the batch's y and `accumulate`. A rounding of activations counts as having a slope of 1. The bits
 * do not depend on the threads. Only `mixed_precision` rounds gradients: a product by a matrix's
 * transpose then has both sides in bf16 or, for a quantised matrix, in 8 bits with a scale for each
 * 32 of its rows. No token shares a scale with another, and adapters' products stay in f32. */
swiglu_status swiglu_layer_backward(const swiglu_layer *layer, const swiglu_batch *batch,
                                    const swiglu_layer_grads *grads);
swiglu_status swiglu_linear_backward(const swiglu_linear *linear, const swiglu_batch *batch,
                                     const swiglu_layer_grads *grads);

/* Every output is optional. */
typedef struct swiglu_experts_grads {
    const float *dy; /* with the batch's y_stride */
    float *dx;       /* with the batch's x_stride. It may be dy, with the same stride */
    /* [tokens, per_token], always overwritten: dy . layer(x), times the batch's scale, or 0 where
     * the choice is -1. That holds for a weight of 0 too, whose layer must then not be null. */
    float *weights;
    const swiglu_adapter_grads *gate, *up, *down; /* each [count]. All null for a null layer */
    bool accumulate;                              /* += for the adapters */
    bool accumulate_dx;                           /* += for dx */
} swiglu_experts_grads;

/* The same for swiglu_experts_run. It recomputes gate and up. An expert that nobody chose takes no
 * work, and its adapters' gradients are zeros: leave them null to spare writing those. */
swiglu_status swiglu_experts_backward(const swiglu_experts *experts, const swiglu_batch *batch,
                                      const swiglu_experts_grads *grads);

/* Backward's workspace also serves the run. */
swiglu_status swiglu_layer_backward_workspace_bytes(const swiglu_layer *layer,
                                                    const swiglu_batch *batch, size_t *bytes);
swiglu_status swiglu_linear_backward_workspace_bytes(const swiglu_linear *linear,
                                                     const swiglu_batch *batch, size_t *bytes);
swiglu_status swiglu_experts_backward_workspace_bytes(const swiglu_experts *experts,
                                                      const swiglu_batch *batch, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
