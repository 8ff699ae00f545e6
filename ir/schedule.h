// What one kernel computes (Group), and how that work is dealt to threads (Schedule).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/index.h"
#include "ir/target.h"

namespace braze::ir {

// A row-major iteration space whose axes are kept or reduced. The kept axes together number the
// rows, and the reduced axes the positions within a row. Axes of extent 1 are left out and
// neighbours of one sort are merged, so equal spaces compare equal.
struct Domain {
  struct Axis {
    int64_t extent;
    bool reduced;
    bool operator==(const Axis&) const = default;
  };
  absl::InlinedVector<Axis, 3> axes;

  static Domain of(const Dims& shape, absl::Span<const int64_t> reduced_axes = {});

  [[nodiscard]] Dims extents() const;
  [[nodiscard]] Dims extents(bool reduced) const;
  [[nodiscard]] int64_t rows() const { return product(extents(false)); }
  [[nodiscard]] int64_t row_length() const { return product(extents(true)); }
  [[nodiscard]] int64_t size() const { return product(extents()); }
  bool operator==(const Domain&) const = default;
};

// A value that a kernel computes for each of its elements.
struct Member {
  NodeId node = kNoNode;
  bool per_row = false;  // evaluated once for each row, rather than at each point of the domain
  int stage = 0;         // how many passes along the row must end before its inputs are known
  // A sum over the rows, in a kernel that reduces along them, or with `per_row` a function of such
  // sums. A second launch finishes these.
  bool per_column = false;
  bool stored = false;
  bool writes_in_place = false;  // an update or scatter that changes part of its base's buffer
};

// Every other node between the members and the inputs is recomputed wherever it is used.
struct Group {
  Domain domain;
  std::vector<Member> members;  // operands first
  // Values that the kernel computes tile by tile before its members, and keeps in shared memory for
  // later stages and the members to read at neighbouring positions. Those of a stage have one
  // shape.
  std::vector<std::vector<NodeId>> stencil_stages;
  // The kFourier nodes that it computes first, operands first. All have the same rows, and the
  // kernel reads each only within the row that it is at. The last may be its one member.
  std::vector<NodeId> transforms;
  // Values of one element that the kernel also computes and stores. They read none of the above,
  // and nor do those read them.
  std::vector<NodeId> scalars;
  std::vector<NodeId> inputs;  // read from memory; ascending
  // The inputs that are read only at the point of the domain that is being computed.
  std::vector<NodeId> pointwise_inputs;
  int64_t work = 0;  // about how many instructions one point takes

  // How often the kernel walks along a row.
  [[nodiscard]] int passes() const;
  [[nodiscard]] bool sums_columns() const {
    return std::ranges::any_of(members, &Member::per_column);
  }
};

// How one axis is dealt out. A block covers threads * vector_width * repeats positions, and thread
// t takes the positions (repeat * threads + t) * vector_width + i for i below `vector_width`.
struct Tile {
  int64_t extent = 1;
  int threads = 1;
  int vector_width = 1;  // neighbours in one thread, whose accesses become one wide access
  int repeats = 1;

  [[nodiscard]] int64_t span() const { return int64_t{threads} * vector_width * repeats; }
  [[nodiscard]] int64_t count() const { return ceil_div(extent, span()); }
  // One thread takes the whole axis, whose extent is then written into the kernel.
  [[nodiscard]] bool unrolled() const { return threads == 1 && vector_width == extent; }
};

inline constexpr int kNoAxis = -1;

// The box of one stage of a stencil kernel that a block computes. It may reach past the stage's
// shape, and elements there are skipped.
struct StencilStage {
  struct Axis {
    int64_t extent = 1;     // of the whole stage
    int follows = kNoAxis;  // the axis of the block's tile that the box moves with, if any
    int64_t start = 0;      // relative to that tile's first position
    int64_t length = 1;     // a whole number of patches
    int patch = 1;          // neighbours that one thread computes together
    Range interior;         // the positions that need no border
  };
  std::vector<NodeId> nodes;
  std::vector<NodeId> shared;  // those of `nodes` that later stages read
  std::vector<Axis> axes;

  [[nodiscard]] int64_t size() const;  // of the box
};

// A CPU transposes at least this many rows in registers. It gathers fewer just as quickly.
inline constexpr size_t kLeastCpuTransposedWidth = 4;

// The rule of passes/schedule/ that made a schedule. Reports name it; lowering does not read it.
enum class ScheduleRule : uint8_t {
  kFlat,
  kSquares,
  kSharedSquares,
  kSharedBins,
  kStencil,
  kPatches,
  kHaloTiles,
  kAllPairs,
  kShortRows,
  kOneBlock,
  kRowsInRegisters,
  kRowsInSharedMemory,
  kLongRows,
  kSplitRows,
  kRowsAndColumns,
  kShortColumns,
  kColumnsInRegisters,
  kLongColumns,
  kSplitColumns,
  kThreadScan,
  kWarpScan,
  kBlockScan,
  kLookBackScan,
  kTwoPassScan,
  kStreamedWeights,
  kProductTiles,
  kPipelinedTiles,
  kAttentionTiles,
  kSplitKeys,
  kScoreTiles,
  kSharedTransforms,
  kRanges,
  kRegisterTiles,
  kContiguousLanes,
  kTransposedLanes,
  kScatterWithoutLocks,
  kLanePatches,
  kLaneHaloTiles,
  kLanesAlongRows,
  kLanesAcrossRows,
  kSplitLanes,
  kChainedScan,
  kLaneQueries,
  kLaneScores,
  kLaneTransforms,
  kLaneTiles,
  kScalarRanges,
};

struct ScheduleRuleInfo {
  ScheduleRule rule;
  std::string_view name;
  Execution execution;  // of the targets that have it
};

inline constexpr auto kScheduleRules = std::to_array<ScheduleRuleInfo>({
    {ScheduleRule::kFlat, "flat", Execution::kSimt},
    {ScheduleRule::kSquares, "transposed squares", Execution::kSimt},
    {ScheduleRule::kSharedSquares, "squares transposed in shared memory", Execution::kSimt},
    {ScheduleRule::kSharedBins, "bins in shared memory", Execution::kSimt},
    {ScheduleRule::kStencil, "stencil rows", Execution::kSimt},
    {ScheduleRule::kPatches, "stencil patches", Execution::kSimt},
    {ScheduleRule::kHaloTiles, "tiles with halos", Execution::kSimt},
    {ScheduleRule::kAllPairs, "all pairs", Execution::kSimt},
    {ScheduleRule::kShortRows, "a thread for each row", Execution::kSimt},
    {ScheduleRule::kOneBlock, "one block for all", Execution::kSimt},
    {ScheduleRule::kRowsInRegisters, "rows in registers", Execution::kSimt},
    {ScheduleRule::kRowsInSharedMemory, "rows in shared memory", Execution::kSimt},
    {ScheduleRule::kLongRows, "long rows", Execution::kSimt},
    {ScheduleRule::kSplitRows, "split rows", Execution::kSimt},
    {ScheduleRule::kRowsAndColumns, "rows with sums of columns", Execution::kSimt},
    {ScheduleRule::kShortColumns, "a thread for each column", Execution::kSimt},
    {ScheduleRule::kColumnsInRegisters, "columns in registers", Execution::kSimt},
    {ScheduleRule::kLongColumns, "long columns", Execution::kSimt},
    {ScheduleRule::kSplitColumns, "split columns", Execution::kSimt},
    {ScheduleRule::kThreadScan, "a thread for each scan", Execution::kSimt},
    {ScheduleRule::kWarpScan, "a warp for each scan", Execution::kSimt},
    {ScheduleRule::kBlockScan, "a block for each scan", Execution::kSimt},
    {ScheduleRule::kLookBackScan, "decoupled look-back", Execution::kSimt},
    {ScheduleRule::kTwoPassScan, "a scan in two passes", Execution::kSimt},
    {ScheduleRule::kStreamedWeights, "streamed weights", Execution::kSimt},
    {ScheduleRule::kProductTiles, "tiles of a product", Execution::kSimt},
    {ScheduleRule::kPipelinedTiles, "a pipeline of tiles", Execution::kSimt},
    {ScheduleRule::kAttentionTiles, "tiles of queries", Execution::kSimt},
    {ScheduleRule::kSplitKeys, "split keys", Execution::kSimt},
    {ScheduleRule::kScoreTiles, "tiles of recomputed scores", Execution::kSimt},
    {ScheduleRule::kSharedTransforms, "transforms in shared memory", Execution::kSimt},
    {ScheduleRule::kRanges, "a few threads for each segment", Execution::kSimt},
    {ScheduleRule::kRegisterTiles, "tiles of sums in registers", Execution::kSimt},
    {ScheduleRule::kContiguousLanes, "contiguous lanes", Execution::kVectorLanes},
    {ScheduleRule::kTransposedLanes, "transposed lanes", Execution::kVectorLanes},
    {ScheduleRule::kScatterWithoutLocks, "a scatter without locks", Execution::kVectorLanes},
    {ScheduleRule::kLanePatches, "stencil patches of lanes", Execution::kVectorLanes},
    {ScheduleRule::kLaneHaloTiles, "tiles with halos in the cache", Execution::kVectorLanes},
    {ScheduleRule::kLanesAlongRows, "lanes along a row", Execution::kVectorLanes},
    {ScheduleRule::kLanesAcrossRows, "a lane for each row", Execution::kVectorLanes},
    {ScheduleRule::kSplitLanes, "rows split between cores", Execution::kVectorLanes},
    {ScheduleRule::kChainedScan, "chained scan", Execution::kVectorLanes},
    {ScheduleRule::kLaneQueries, "a lane for each query", Execution::kVectorLanes},
    {ScheduleRule::kLaneScores, "lanes of recomputed scores", Execution::kVectorLanes},
    {ScheduleRule::kLaneTransforms, "a lane for each transform", Execution::kVectorLanes},
    {ScheduleRule::kLaneTiles, "tiles of sums in vectors", Execution::kVectorLanes},
    {ScheduleRule::kScalarRanges, "one segment at a time", Execution::kVectorLanes},
});
static_assert(support::follows_enum(kScheduleRules, &ScheduleRuleInfo::rule));

constexpr std::string_view name(ScheduleRule rule) {
  return kScheduleRules[static_cast<size_t>(rule)].name;
}

// An operand of a product, as matrices in memory whose rows start on multiples of 16 bytes.
struct StoredMatrices {
  NodeId base = kNoNode;
  bool is_transposed = false;  // the depth runs down the rows
  int64_t pitch = 0;           // in chunks
};

// The rest of a contraction's schedule. Its `rows` are the batches, the rows and the columns of the
// result, and `inner` is the depth or the keys, with the block's threads.
struct MatrixSchedule {
  int warps = 0;
  // So many warps share each sum, and take different parts of the depth or of the keys.
  int planes = 1;
  int depth = 0;  // of one step of the block
  // Blocks that follow each other take so many row tiles of a product, or batches of attention, and
  // then move on along the other axis. They then share what they load in the L2 cache.
  int64_t neighbours = 1;
  bool starts_at_end = false;  // of the rows, where those tend to see more keys
  bool may_split = false;      // the kernel serves any number of splits
  bool is_async = false;       // warpgroups multiply, with kMultiplyAsync
  int stages = 0;              // tiles of each operand in shared memory
  // By product and operand: it is not contiguous along the depth.
  std::array<std::array<bool, 2>, 2> is_transposed = {};
  int run = 0;  // of streamed weights: the neighbours along the depth that a lane takes
  std::vector<NodeId> read_once;  // inputs that should not push others out of the cache

  // ---- Of a pipeline, where `warps` only multiply ----
  int epilogue_warps = 0;
  std::vector<std::array<StoredMatrices, 2>> operands;  // by product
  DType staged = DType::kF32;                           // of the results in shared memory
};

// How a block computes one of Group::transforms, in place in its shared memory. A position has one
// digit for each pass. All sizes count complex elements.
struct TransformStage {
  std::vector<int> radices;      // of each pass
  std::vector<int64_t> strides;  // of each digit
  int64_t row_stride = 0;
  int64_t start = 0;
  bool loads_across = false;  // neighbouring threads load neighbouring rows
  // The operands go to shared memory first. Otherwise the first pass computes them.
  bool is_filled = false;
  // The members read each element only at its own place, so the last pass computes them.
  bool ends_in_members = false;
};

// A block takes one tile of each of `rows`, and walks along them. Without reduced axes, the
// extents of `rows` and `inner` are any factors of the domain's size.
struct Schedule {
  enum class Kind : uint8_t {
    kElementwise,
    kReduce,
    kScan,
    kStencil,
    kFourier,
    kStreamedProduct,
    kTiledProduct,
    kPipelinedProduct,
    kAttention  // and other contractions with scores
  };

  Kind kind = Kind::kElementwise;
  ScheduleRule rule = ScheduleRule::kFlat;
  std::vector<Tile> rows;  // outermost first; no vector is wider than its extent
  Tile inner;
  bool inner_fastest = true;    // neighbouring threads share a row
  bool looped = false;          // otherwise a thread's share of the row stays in registers
  int64_t splits = 1;           // blocks that share one row
  bool has_two_rounds = false;  // a second launch takes over from those, so none waits for another
  // Above 0, a CPU takes a row in lines of so many positions, and no vector crosses between them.
  int64_t line = 0;
  // Some positions lie before or after the whole vectors, and are taken one by one.
  bool ragged = false;
  // The input or member whose addresses decide where the whole vectors of a ragged row start.
  NodeId aligned_to = kNoNode;
  std::vector<NodeId> cached;  // the inputs that wait in shared memory between passes
  // Values of an elementwise kernel that a block first computes with neighbouring threads along the
  // tile `transposed_tile` of `rows`, and passes through shared memory.
  std::vector<NodeId> transposed;
  size_t transposed_tile = 0;
  // Of a stencil kernel, whose last stage is its members. Each of `rows` is then an axis of that
  // stage, and `inner` only holds the block's threads.
  std::vector<StencilStage> stages;
  // Of a kernel with transforms. The `repeats` of the last of `rows` are then a block's rows, and
  // `inner` has its threads, and the members' elements in each row. With two `rows`, a block's rows
  // are neighbours along the inner axis.
  std::vector<TransformStage> transforms;
  int64_t shared_elements = 0;
  MatrixSchedule matrix;
  int min_blocks_per_sm = 0;
  int64_t persistent_blocks = 0;  // above 0, so many take all the tiles in turn
  // Above 0, one core runs each set of so many blocks in order, and no other writes where they do.
  int64_t blocks_in_turn = 0;
  // Above 0, a block combines its share of a scatter in so many elements of shared memory, and then
  // those with the result. If there are `rows`, each has its own stretch of the result.
  int64_t bins = 0;

  [[nodiscard]] bool is_contraction() const { return matrix.warps > 0; }
  [[nodiscard]] int row_threads() const;
  [[nodiscard]] int threads() const { return row_threads() * inner.threads; }
  [[nodiscard]] int64_t row_tiles() const;
  [[nodiscard]] int64_t blocks() const {
    return persistent_blocks > 0 ? persistent_blocks : row_tiles() * splits;
  }
};

// "rows", "columns" and the like: a word for kernel names.
std::string_view family(const Schedule& schedule);
std::string describe(const Schedule& schedule);

}  // namespace braze::ir
