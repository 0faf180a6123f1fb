/* The whole library as one file, for the instruction set that the compiler's flags name:
 *
 *     cc -Ofast -march=native -Iinclude -Isrc engine.c src/swiglu.c -lm -pthread
 *
 * -DSWIGLU_TYPES=Q4_0+Q8_0 keeps only those weight types and F32. -fopenmp is optional. */
#if defined(_MSC_VER) && !defined(__clang__)
#error "swiglu needs vector extensions that MSVC lacks: compile this file with clang-cl"
#elif defined(__cplusplus)
#error "swiglu.c is C: compile it with cc -c, or put -x c before it. C++ includes only swiglu.h"
#else

#define SWIGLU_ONE_FILE
#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif
/* Unoptimised, forced inlining makes frames of megabytes. */
#if !defined(__OPTIMIZE__) && !defined(SWIGLU_COMPACT)
#define SWIGLU_COMPACT
#endif

#include "base/strict_math.h"

/* One file's names are now in scope in the next, and pasted headers look like a source file. */
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

/* NOLINTBEGIN(bugprone-suspicious-include) */
BEGIN_VECTORISED_LOOPS
#include "ops/encode_bundle.c"
#include "ops/encode_q4_k.c"
#include "ops/encode_symmetric.c"
END_VECTORISED_LOOPS

#include "base/arena.c"
#include "base/check.c"
#include "base/column_sums.c"
#include "base/error.c"
#include "base/os.c"
#include "base/os_wasm.c"
#include "base/pool.c"
#include "base/shares.c"
#include "base/threads.c"
#include "base/version.c"
#include "formats/codebooks.c"
#include "formats/matrix.c"
#include "formats/types.c"
#include "gemm/amx_panel.c"
#include "gemm/arithmetic.c"
#include "gemm/borrowed_layout.c"
#include "gemm/compressed_layout.c"
#include "gemm/gemm.c"
#include "gemm/low_rank.c"
#include "gemm/packed_layout.c"
#include "gemm/packing.c"
#include "gemm/panel.c"
#include "gemm/plan.c"
#include "gemm/transposed.c"
#include "gemm/turning.c"
#include "infer/adapters.c"
#include "infer/backward.c"
#include "infer/batch.c"
#include "infer/describe.c"
#include "infer/expert_grads.c"
#include "infer/experts.c"
#include "infer/experts_backward.c"
#include "infer/inputs.c"
#include "infer/layer.c"
#include "infer/linears.c"
#include "infer/mixture.c"
#include "infer/project.c"
#include "infer/routing.c"
#include "infer/run.c"
#include "infer/schedule.c"
#include "infer/shard.c"
#include "infer/way_back.c"
#include "ops/config.c"
#include "ops/decode.c"
#include "ops/encode.c"
#include "ops/gating.c"
#include "ops/rmsnorm.c"
#include "ops/sizes.c"

#include "attend/call.c"
#include "attend/item.c"
#include "attend/merge.c"
#include "attend/plan.c"
#include "attend/sight.c"

#include "train/backward.c"
#include "train/call.c"
#include "train/forward.c"
#include "train/fuse.c"
#include "train/init.c"
#include "train/network.c"
#include "train/pass.c"
#include "train/products.c"

#include "targets/amx_trial.c"
#include "targets/native.c"
#include "targets/tuning.c"

/* Last, as windows.h takes many names. */
#include "base/os_windows.c"
/* NOLINTEND(bugprone-suspicious-include) */

#endif
