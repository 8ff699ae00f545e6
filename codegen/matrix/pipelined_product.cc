// A product of stored operands, in blocks that stay and take the tiles of the result in turn. Their
// warps have three roles, so that tensor cores wait neither for memory nor for an epilogue:
//   - one thread has the tensor memory accelerator fill the rings, as far ahead as they reach;
//   - the first warpgroups multiply, and leave each finished tile in shared memory;
//   - the last ones compute and store its epilogue, while the next tile is multiplied.
#include "absl/strings/str_cat.h"
#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "codegen/matrix/rings.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

// ptxas refuses an instruction that needs more registers than a thread starts with.
constexpr int kWidestProduct = 128;

// Two barriers, with which one role hands a place in shared memory to another and gets it back.
struct Handover {
  Expr is_full;
  Expr is_free;
};

class PipelinedProduct {
 public:
  explicit PipelinedProduct(Context& context)
      : block_(context),
        tiles_(block_),
        rings_(block_),
        context_(context),
        b_(context.b),
        matrix_(block_.matrix),
        shape_(ir::ProductShape::of(context.graph, context.graph[block_.contractions[0]])),
        copier_(matrix_.warps * context.warp_size),
        results_(block_, TileResults::Staging{.first_byte = context.dynamic_shared_bytes,
                                              .first_thread = copier_ + ir::kWarpgroupWarps *
                                                                            context.warp_size}),
        first_barrier_(context.dynamic_shared_bytes / ir::kChunkBytes) {
    context.dynamic_shared_bytes += int64_t{2} * (matrix_.stages + 1) * ir::kChunkBytes;
  }

  void lower() {
    init_barriers();
    const int multipliers = matrix_.warps / ir::kWarpgroupWarps;
    const std::array registers =
        multipliers > 1 ? context_.target.tuning->matrices.role_registers : std::array<int, 3>();
    const Expr warpgroup = tiles_.warpgroup();
    b_.role((warpgroup < multipliers).value(), registers[0],
            [&] { for_each_tile([&](Expr round) { multiply(round); }); });
    b_.role((warpgroup == multipliers).value(), -registers[1], [&] {
      b_.if_then((block_.thread == copier_).value(),
                 [&] { for_each_tile([&](Expr round) { copy(round); }); });
    });
    b_.role((warpgroup > multipliers).value(), -registers[2],
            [&] { for_each_tile([&](Expr round) { finish(round); }); });
  }

 private:
  Handover handover(Expr stage) {
    const Expr first = stage * 2 + first_barrier_;
    return {first, first + 1};
  }
  Handover of_results() { return handover(block_.number(matrix_.stages)); }

  void init_barriers() {
    b_.if_then((block_.thread == 0).value(), [&] {
      const auto init = [&](const Handover& barriers, int givers, int takers) {
        block_.issue(Code::kInitBarrier, givers, {barriers.is_full.value()});
        block_.issue(Code::kInitBarrier, takers, {barriers.is_free.value()});
      };
      for (int stage = 0; stage < matrix_.stages; ++stage)
        init(handover(block_.number(stage)), 1, matrix_.warps);
      init(of_results(), copier_, matrix_.epilogue_warps * context_.warp_size);
      block_.issue(Code::kFenceShared);
    });
    b_.barrier();
  }

  // Until the barrier has ended `phases` phases. It has ended all but one of them already.
  void await(Expr barrier, Expr phases) {
    block_.issue(Code::kAwaitBarrier, 0,
                 {barrier.value(), ((phases + 1) & 1).as(DType::kI32).value()});
  }
  void arrive(Expr barrier, Expr bytes) {
    block_.issue(Code::kArrive, 0, {barrier.value(), bytes.value()});
  }
  void arrive(Expr barrier) { arrive(barrier, block_.number(0)); }

  // `body` gets the number of tiles that the block has taken before.
  void for_each_tile(absl::FunctionRef<void(Expr)> body) {
    const Variable round(b_, block_.number(0).as(DType::kU32));
    block_.for_range({b_, b_.block()}, block_.size("tiles", block_.schedule.row_tiles()),
                     block_.size("blocks", block_.schedule.persistent_blocks), [&](Expr tile) {
                       block_.enter_tile(tile);
                       const Expr before = round.get();
                       body(before);
                       round.set(before + 1);
                     });
  }

  // `body` gets the step, and the block's count of all its steps. Gives that count at the end.
  Expr for_each_step(Expr round, absl::FunctionRef<void(Expr, Expr)> body) {
    const Expr steps = block_.size("steps", ir::ceil_div(shape_.depth, matrix_.depth));
    const Expr before = round * steps.as(DType::kU32);
    block_.for_range(block_.number(0), steps, block_.number(1),
                     [&](Expr step) { body(step, before + step.as(DType::kU32)); });
    return before + steps.as(DType::kU32);
  }

  // The chunk of its buffer at which the tile's matrix starts.
  Expr start_of(const Rings::Ring& ring) {
    const NodeId base = matrix_.operands[ring.product][ring.side].base;
    Index first = ir::kNoIndex;
    Values values(context_);
    values.take_from([&](NodeId id, const ir::Coordinates& at, Value /*mask*/) {
      if (id == base) first = ir::flatten(context_.pool, at, context_.graph[id].type.shape);
      return kNoValue;
    });
    values.at(
        ring.operand,
        {block_.bind(block_.batch, shape_.batches), ir::IndexPool::kZero, ir::IndexPool::kZero},
        kNoValue);
    values.raise_faults();
    const int shift = std::countr_zero<unsigned>(ir::kChunkBytes / byte_size(block_.operand_type));
    return (Expr(b_, context_.addressing.emit(first)) >> shift).as(DType::kI32).named("start");
  }

  // Filling a row with zeros takes longer than loading it. Rows that no tile needs stay as they
  // are, and reach only results that are dropped.
  Expr filled_rows(const Rings::Ring& ring) {
    const bool is_transposed = matrix_.is_transposed[ring.product][ring.side];
    const int64_t across = ring.side == 0 ? shape_.rows : shape_.columns;
    return block_.size(
        absl::StrCat("panel_rows_", ring.product, "_", ring.side),
        is_transposed ? ring.first.rows : std::min<int64_t>(ring.first.rows, across));
  }

  void copy_tile(const Rings::Ring& ring, Expr start, Expr step, Expr stage) {
    const ir::StoredMatrices& stored = matrix_.operands[ring.product][ring.side];
    const Memory memory = context_.input(stored.base);
    const SharedTile tile = ring.first[stage];
    const auto [row, column] = rings_.corner(ring, step);
    const Expr across = block_.size(ring.side == 0 ? "rows" : "columns",
                                    ring.side == 0 ? shape_.rows : shape_.columns);
    const Expr depth = block_.size("depth", shape_.depth);
    const Expr pitch = block_.size(ring.side == 0 ? "left_pitch" : "right_pitch", stored.pitch);
    for (int64_t panel = 0; panel < tile.columns / ir::kPanelHalves; ++panel) {
      const Expr own_column = column + panel * ir::kPanelHalves * ir::per_half(block_.operand_type);
      b_.effect({.code = Code::kCopyTile,
                 .dtype = memory.dtype,
                 .space = memory.space,
                 .target = memory.target,
                 .operands = {start.value(), row.value(), own_column.value(),
                              (tile.start + panel * tile.panel_chunks()).value(),
                              handover(stage).is_full.value(),
                              (stored.is_transposed ? depth : across).value(),
                              (stored.is_transposed ? across : depth).value(), pitch.value(),
                              filled_rows(ring).value()}});
    }
  }

  void copy(Expr round) {
    Exprs starts;
    Expr bytes = block_.number(0);
    for (const Rings::Ring& ring : rings_.all()) {
      starts.push_back(start_of(ring));
      bytes = bytes + filled_rows(ring) * (int64_t{ring.first.columns} * 2);
    }
    for_each_step(round, [&](Expr step, Expr count) {
      const Expr stage = rings_.stage(count);
      await(handover(stage).is_free, count / matrix_.stages);
      arrive(handover(stage).is_full, bytes);
      for (size_t i = 0; i < starts.size(); ++i) copy_tile(rings_.all()[i], starts[i], step, stage);
    });
  }

  // Gives the number of batches that it starts.
  int multiply_stage(const std::vector<std::vector<Value>>& sums, Expr stage) {
    int batches = 0;
    for (size_t product = 0; product < sums.size(); ++product) {
      const ProductOperand left = rings_.operand(product, 0, stage);
      ProductOperand right = rings_.operand(product, 1, stage);
      for (size_t first = 0; first < sums[product].size(); first += kWidestProduct / 2, ++batches) {
        tiles_.multiply(absl::MakeConstSpan(sums[product]).subspan(first, kWidestProduct / 2), left,
                        right, matrix_.depth);
        SharedTile& tile = *right.tile;
        tile.start = tile.start + (right.is_transposed
                                       ? kWidestProduct / ir::kPanelHalves * tile.panel_chunks()
                                       : kWidestProduct * ir::kPanelChunks);
      }
    }
    return batches;
  }

  void multiply(Expr round) {
    std::vector<std::vector<Value>> sums(block_.contractions.size());
    for (std::vector<Value>& own : sums) {
      own = block_.zeroed_variables(static_cast<int>(block_.schedule.rows[2].span() / 2),
                                    ir::type_of_sums(block_.operand_type), "sum");
    }
    const auto release = [&](Expr count, Expr condition) {
      b_.if_then(condition.value(), [&] { arrive(handover(rings_.stage(count)).is_free); });
    };
    const Expr leads = block_.lane == 0;
    const Expr end = for_each_step(round, [&](Expr step, Expr count) {
      const Expr stage = rings_.stage(count);
      await(handover(stage).is_full, count / matrix_.stages + 1);
      tiles_.await_products(multiply_stage(sums, stage), {});
      release(count - 1, leads & (step > 0));
    });
    for (const std::vector<Value>& own : sums) tiles_.await_products(0, own);
    release(end - 1, leads);
    await(of_results().is_free, round);
    for (int i = 0; i < std::ssize(sums); ++i)
      results_.put_rows(block_.number(0), block_.warp * ir::kWarpRows, i, sums[i]);
    arrive(of_results().is_full);
  }

  void finish(Expr round) {
    await(of_results().is_full, round + 1);
    results_.emit_tile();
    arrive(of_results().is_free);
  }

  MatrixBlock block_;
  Tiles tiles_;
  Rings rings_;
  Context& context_;
  Builder& b_;
  const ir::MatrixSchedule& matrix_;
  ir::ProductShape shape_;
  int copier_;  // the first thread that does not multiply
  TileResults results_;
  int64_t first_barrier_;
};

}  // namespace

void lower_pipelined_product(Context& context) { PipelinedProduct(context).lower(); }

}  // namespace braze::codegen
