// The numbers behind fusion and schedule choice. None of them affects what is legal. GPU figures
// were measured on an H100.
#pragma once

#include <cstdint>

#include "ir/target.h"

namespace braze::passes::tuning {

// ---- Storing against recomputing. Costs are in instructions for one element. ----

// An H100 issues about ten instructions in the time it moves a byte.
inline double byte_cost(const ir::Target& target) { return target.is_gpu() ? 10 : 6; }
// What the whole device could have computed during one more launch.
inline double launch_cost(const ir::Target& target) { return target.is_gpu() ? 6e7 : 5e4; }
// This much hides behind the memory traffic of any kernel.
inline constexpr double kFreeCost = 4;
// The most code that is worth writing a second time to save a store.
inline constexpr double kMaxDuplicatedCost = 256;
// A value that is this many times larger than what it is made from is better not stored...
inline constexpr double kExpansion = 4;
// ...unless it would be computed more often than this.
inline constexpr double kMaxExpandedRepeats = 8;
// Reductions up to this length can be unrolled inside another kernel.
inline constexpr int64_t kMaxInlineReduction = 32;
// Each level of an index costs a division or a load.
inline constexpr int kMaxIndexDepth = 6;

// Below this size an update is a selection inside another kernel, since a launch costs more...
inline constexpr int64_t kSmallTensor = 1 << 16;
// ...but each selection in a chain is paid by every element.
inline constexpr int kMaxSelectedUpdates = 8;
inline constexpr size_t kMaxUpdateReads = 4;
inline constexpr int kMaxSelectedPieces = 8;

// ---- Kernel size. Compile time and registers grow with all of these. ----

struct KernelLimits {
  int64_t work = 2048;
  int accesses = 128;
  int members = 48;
};
// How much work one thread's unrolled code may hold.
inline constexpr int64_t kMaxUnrolledWork = 2560;

// Merged launches keep their temporaries alive together.
inline constexpr int64_t kMaxMergedTemporaryBytes = int64_t{256} << 20;
// A block finds its part by bisection, and the parameters travel with every launch.
inline constexpr int kMaxBatch = 128;

// ---- GPU schedules ----

inline constexpr int kBlockThreads = 256;
inline constexpr int kMaxBlockThreads = 1024;
// With this many bytes requested by each thread, the memory system stays busy.
inline constexpr int kBytesInFlight = 64;
// From here on, even tiles of 128 by 128 fill the device several times.
inline constexpr int64_t kLargeTransposeSide = 4096;
// A thread's tile of a stencil. Rows reuse each other's neighbours in the L1 cache.
inline constexpr int kStencilRows = 2;
inline constexpr int kStencilColumns = 4;
// Axes up to this long, such as x, y and z, are unrolled in one thread.
inline constexpr int64_t kShortAxis = 4;
inline constexpr int64_t kShortRow = 8;
// A row's ragged ends take a thread each, which pays only on rows at least this long.
inline constexpr int64_t kMinRaggedRow = 256;
// Elements of a row that a thread holds between passes without costing occupancy.
inline constexpr int kRowItems = 16;
// A larger block's registers allow no second one, which would load while the first computes.
inline constexpr int kMaxRegisterRowThreads = 512;
// Rows up to this length keep the passes they were written with. Longer ones gain from fewer.
inline constexpr int64_t kMaxPlainRow = 1 << 14;
inline constexpr int kColumnItems = 32;
// Beside more work than this, twice the loads gain little and make a loop slow to compile.
inline constexpr int64_t kLightColumnWork = 10;
inline constexpr int64_t kMaxRegisterColumn = 1024;
// Threads for each processor when blocks share a row. Every block ends by merging its threads'
// results, so those that load are as few as keep the memory busy. Arithmetic wants many.
inline constexpr int kSplitColumnThreads = 512;
inline constexpr int kSplitRowThreads = 1024;
inline constexpr int kSplitNarrowColumnThreads = 2048;
inline constexpr int kSplitArithmeticThreads = 4096;
// Longer rows fit in no processor's shared memory, so a block gains nothing by keeping one.
inline constexpr int64_t kMaxResidentRow = 1 << 17;
// One block sums this many elements in the time that a second would take to join it.
inline constexpr int64_t kMinSplitRow = 4096;
// Elements that a thread scans at once. More of them hide the wait for earlier tiles.
inline constexpr int kScanItems = 32;
// With this many columns for each processor, one thread for each column keeps the memory busy.
inline constexpr int kLeastScanColumns = 32;
// Resident threads of a scan that is split. Scattered accesses need more registers, for addresses.
inline constexpr int kSplitScanThreads = 1024;
inline constexpr int kSplitColumnScanThreads = 512;
// Rows that share each load of an operand that does not depend on the row.
inline constexpr int kReusedRows = 2;

// ---- CPU schedules ----

// Elements in one block: enough to hide the call, few enough to balance the cores.
inline constexpr int64_t kCpuChunk = 1 << 15;
// The last block to finish joins the partial results of all.
inline constexpr int64_t kMaxCpuSplits = 1024;
// A scan needs this many blocks to gain from threads, as rows or as stretches of one.
inline constexpr int64_t kLeastCpuScanSplits = 8;
// Past this much work the processor cannot overlap a loop's steps, so each step takes two vectors.
inline constexpr int64_t kLongCpuChain = 96;
// Independent sums, to cover the latency of an addition.
inline constexpr int kCpuRepeats = 4;

}  // namespace braze::passes::tuning
