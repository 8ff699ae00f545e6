// Computes products in one launch, which is a batch with a part for each kGemm node. A block takes
// one tile of one result, and a thread a square of 2, 4 or 8 rows and columns of that.

#include <bit>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "codegen/kernels/products.h"
#include "codegen/kernels/steps.h"
#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

constexpr int kThreadsAlong = 16;  // each side of a tile
constexpr int kProductThreads = kThreadsAlong * kThreadsAlong;
constexpr int kOperandTile = 1024;  // elements

// A larger square loads less for each multiplication, but the tiles must still fill the device.
int square_side(const ir::GemmShape& shape, int64_t nodes, const ir::Target& target) {
  const auto suits = [&](int64_t side) {
    const int64_t tiles = ir::ceil_div(shape.m, side) * ir::ceil_div(shape.n, side);
    return 4 * shape.m * shape.n >= 3 * tiles * side * side &&
           tiles * shape.per_node * nodes >= 2 * target.sm_count;
  };
  if (std::max({shape.m, shape.n, shape.k}) <= target.tuning->products.largest_small_side) return 2;
  int square = shape.output == DType::kF64 ? 4 : 8;
  while (square > 2 && !suits(int64_t{square} * kThreadsAlong)) square /= 2;
  return square;
}

// Writes the kernel, and beside each argument its binding for every node.
class SmallProducts {
 public:
  SmallProducts(const ir::Plan& plan, const ir::Step& step)
      : graph_(plan.graph),
        nodes_(step.nodes),
        shape_(ir::GemmShape::of(graph_, graph_[nodes_[0]])),
        square_(square_side(shape_, std::ssize(nodes_), plan.target)),
        side_(square_ * kThreadsAlong),
        depth_(kOperandTile / side_),
        widest_(plan.target.instructions.f64 ? DType::kF64 : shape_.output),
        name_(plan.target.libraries.only_large_products ? "gemm" : "small_products") {
    for (const ir::NodeId id : nodes_) gemms_.push_back(ir::Gemm::of(graph_[id]));
  }

  struct Written {
    ir::Kernel kernel;
    std::vector<std::vector<ir::Binding>> bindings;  // by argument, then by node
    int64_t blocks;                                  // for each node
  };

  Written write() && {
    const DType real = shape_.output;
    const int64_t tiles_across = ir::ceil_div(shape_.n, side_);
    const int64_t tiles = tiles_across * ir::ceil_div(shape_.m, side_);
    const Expr m = size("m", shape_.m);
    const Expr n = size("n", shape_.n);
    const Expr k = size("k", shape_.k);
    const Expr tile_count = size("tiles", tiles);
    const Expr across = size("tiles_across", tiles_across);
    const Expr first_row = (w_.block() % tile_count / across * side_).named("first_row");
    const Expr first_column = (w_.block() % tile_count % across * side_).named("first_column");
    const MatrixOffsets offsets =
        locate_product(w_, (w_.block() / tile_count).as(DType::kI64), shape_.levels.size());
    for (const int64_t value : level_arguments(shape_))
      bind([&](size_t) { return literal_binding(value); });
    const Matrix a =
        matrix("a", 0, shape_.a, offsets.a, [](const ir::Gemm& gemm) { return &gemm.a; });
    const Matrix b =
        matrix("b", 1, shape_.b, offsets.b, [](const ir::Gemm& gemm) { return &gemm.b; });

    const Array a_tile = w_.shared("a_tile", real, int64_t{side_} * pitch(depth_));
    const Array b_tile = w_.shared("b_tile", real, int64_t{depth_} * pitch(side_));
    const Expr r = (w_.thread() / kThreadsAlong).named("r");
    const Expr c = (w_.thread() % kThreadsAlong).named("c");
    std::vector<Variable> sums;
    while (std::ssize(sums) < int64_t{square_} * square_)
      sums.push_back(w_.variable(w_.number(real, 0)));
    w_.for_range(k.like(0), k, depth_, [&](Expr first) {
      const Loaded from_a = load_tile(a, {first_row, m, side_}, {first, k, depth_});
      const Loaded from_b = load_tile(b, {first, k, depth_}, {first_column, n, side_});
      for (const auto& [place, value] : from_a) a_tile.store(place, value);
      for (const auto& [place, value] : from_b) b_tile.store(place, value);
      w_.barrier();
      std::vector<Expr> totals(sums.size());
      std::ranges::transform(sums, totals.begin(), &Variable::get);
      for (int inner = 0; inner < depth_; ++inner) {
        std::vector<Expr> left;
        std::vector<Expr> right;
        for (int ahead = 0; ahead < side_; ahead += kThreadsAlong) {
          left.push_back(a_tile.load(r * pitch(depth_) + (ahead * pitch(depth_) + inner)));
          right.push_back(b_tile.load(c + (inner * pitch(side_) + ahead)));
        }
        for (size_t i = 0; i < totals.size(); ++i)
          totals[i] = left[i / square_].apply(Code::kFma, {right[i % square_], totals[i]});
      }
      for (size_t i = 0; i < totals.size(); ++i) sums[i].set(totals[i]);
      w_.barrier();
    });

    const Array result = w_.output("out", real);
    bind([&](size_t node) { return buffer_binding(nodes_[node]); });
    const Expr alpha = factor("alpha", &ir::Gemm::alpha);
    std::optional<Matrix> addend;
    Expr beta;
    if (gemms_[0].addend) {
      addend = matrix("addend", ir::Gemm::kAddendOperand, {.leading = shape_.addend_leading},
                      offsets.addend, [](const ir::Gemm& gemm) { return &*gemm.addend; });
      beta = factor("beta", &ir::Gemm::beta);
    }
    for (int i = 0; i < std::ssize(sums); ++i) {
      const Expr row = first_row + r + i / square_ * kThreadsAlong;
      const Expr column = first_column + c + i % square_ * kThreadsAlong;
      const Expr inside = (row < m) & (column < n);
      Expr value = alpha * sums[i].get();
      if (addend) value = value + beta * addend->load(row, column, inside);
      result.store(
          offsets.result + row.as(DType::kI64) * n.as(DType::kI64) + column.as(DType::kI64), value,
          inside);
    }
    return {std::move(w_).finish(name_, kProductThreads), std::move(bindings_),
            tiles * shape_.per_node};
  }

 private:
  struct Matrix {
    Array memory;
    Expr start;
    Expr leading;
    bool transposed;

    [[nodiscard]] Expr load(Expr row, Expr column, Expr mask) const {
      if (transposed) std::swap(row, column);
      return memory.load(start + row.as(DType::kI64) * leading + column.as(DType::kI64), mask);
    }
  };
  using Loaded = std::vector<std::pair<Expr, Expr>>;  // places in a tile, and their values

  // Gives the argument that was declared last its bindings.
  void bind(absl::FunctionRef<ir::Binding(size_t node)> binding) {
    std::vector<ir::Binding>& all = bindings_.emplace_back();
    for (size_t node = 0; node < nodes_.size(); ++node) all.push_back(binding(node));
  }

  Expr scalar(const std::string& name, DType dtype,
              absl::FunctionRef<ir::Binding(size_t node)> binding) {
    const Expr value = w_.scalar(name, dtype);
    bind(binding);
    return value;
  }

  Expr size(const std::string& name, int64_t value, DType dtype = DType::kI32) {
    return scalar(name, dtype, [value](size_t) { return literal_binding(value); });
  }

  Matrix matrix(const std::string& name, int operand, ir::MatrixOrder order, Expr start,
                absl::FunctionRef<const ir::Layout*(const ir::Gemm&)> layout_of) {
    const Array memory = w_.input(name, shape_.input);
    bind([&](size_t node) { return buffer_binding(graph_[nodes_[node]].operands[operand]); });
    const auto layout = [&](size_t node) -> const ir::Layout& { return *layout_of(gemms_[node]); };
    start = start + scalar(name + "_offset", DType::kI64,
                           [&](size_t node) { return literal_binding(layout(node).offset); });
    size_t slices = 0;
    for (size_t node = 0; node < nodes_.size(); ++node)
      slices = std::max(slices, layout(node).moving_slots.size());
    for (size_t i = 0; i < slices; ++i) {
      const auto has = [&](size_t node) { return i < layout(node).moving_slots.size(); };
      const Expr position =
          scalar(absl::StrCat(name, "_position", i), DType::kI64, [&](size_t node) {
            return has(node) ? ir::Binding{ir::Binding::Kind::kScalar, layout(node).moving_slots[i]}
                             : literal_binding(0);
          });
      start =
          start + position * scalar(absl::StrCat(name, "_step", i), DType::kI64, [&](size_t node) {
                    return literal_binding(has(node) ? layout(node).moving_strides[i] : 0);
                  });
    }
    return {memory, start.named(name + "_start"),
            size(name + "_leading", order.leading, DType::kI64), order.transposed};
  }

  // As ir::Factor::value() computes it.
  Expr factor(const std::string& name, ir::Factor ir::Gemm::* member) {
    const auto of = [&](size_t node) -> const ir::Factor& { return gemms_[node].*member; };
    const auto number = [](double value, DType dtype) {
      return literal_binding(static_cast<int64_t>(ir::from_double(value, dtype)));
    };
    Expr value =
        scalar(name, widest_, [&](size_t node) { return number(of(node).coefficient, widest_); });
    for (const bool divides : {false, true}) {
      const auto uses = [&](const ir::Factor& given) {
        return given.slot != ir::kNoSlot && given.divides == divides;
      };
      if (std::ranges::none_of(gemms_, uses, member)) continue;
      const Expr operand =
          scalar(name + (divides ? "_divisor" : "_factor"), shape_.output, [&](size_t node) {
            return uses(of(node)) ? ir::Binding{ir::Binding::Kind::kScalar, of(node).slot}
                                  : number(1, shape_.output);
          }).as(widest_);
      value = divides ? value / operand : value * operand;
    }
    return value.as(shape_.output);
  }

  // One column of padding keeps the transposed writes in different banks.
  static int pitch(int columns) { return columns + 1; }

  struct TileAxis {
    Expr first;
    Expr extent;  // of the matrix
    int length;
  };

  // Neighbouring threads read neighbouring elements, whichever way the matrix lies.
  Loaded load_tile(const Matrix& matrix, const TileAxis& rows, const TileAxis& columns) {
    const int run = (matrix.transposed ? rows : columns).length;
    Loaded loaded;
    for (int first = 0; first < kOperandTile / run; first += kProductThreads / run) {
      Expr r = w_.thread() / run + first;
      Expr c = w_.thread() % run;
      if (matrix.transposed) std::swap(r, c);
      const Expr row = rows.first + r;
      const Expr column = columns.first + c;
      loaded.emplace_back(
          r * pitch(columns.length) + c,
          matrix.load(row, column, (row < rows.extent) & (column < columns.extent)));
    }
    return loaded;
  }

  const ir::Graph& graph_;
  const std::vector<ir::NodeId>& nodes_;
  ir::GemmShape shape_;
  int square_;
  int side_;  // of a tile
  int depth_;
  DType widest_;
  const char* name_;
  std::vector<ir::Gemm> gemms_;
  KernelWriter w_;
  std::vector<std::vector<ir::Binding>> bindings_;
};

// Moves the arguments that are the same for every node to the end, where a batch passes them once.
// A launch is quickest with at most 4 KiB of arguments.
void share_equal_arguments(SmallProducts::Written& written) {
  ir::Kernel& kernel = written.kernel;
  std::vector<int> order(kernel.arguments.size());
  std::iota(order.begin(), order.end(), 0);
  const auto common = std::ranges::stable_partition(order, [&](int argument) {
    const std::vector<ir::Binding>& all = written.bindings[argument];
    return std::ranges::count(all, all[0]) != std::ssize(all);
  });
  kernel.common_arguments = static_cast<int>(common.size());
  for (ir::Instruction& instruction : kernel.body) {
    if (ir::names_argument(instruction)) {
      instruction.target =
          static_cast<int32_t>(std::ranges::find(order, instruction.target) - order.begin());
    }
  }
  const auto permute = [&](auto& list) {
    auto old = list;
    for (size_t i = 0; i < order.size(); ++i) list[i] = std::move(old[order[i]]);
  };
  permute(kernel.arguments);
  permute(written.bindings);
}

}  // namespace

void lower_small_products(const ir::Plan& plan, ir::Step& step) {
  SmallProducts::Written written = SmallProducts(plan, step).write();
  const int64_t nodes = std::ssize(step.nodes);
  if (nodes > 1) {
    share_equal_arguments(written);
    ir::Kernel& kernel = written.kernel;
    kernel.batch =
        static_cast<int>(std::min<int64_t>(std::bit_ceil<uint64_t>(nodes), kMostNodesInLaunch));
    while (kernel.batch > 2 && kernel.argument_bytes() > plan.target.max_argument_bytes)
      kernel.batch /= 2;
  }
  const auto kernel = std::make_shared<const ir::Kernel>(std::move(written.kernel));
  for (int64_t node = 0; node < nodes; ++node) {
    if (node % std::max(kernel->batch, 1) == 0) step.launches.push_back({.kernel = kernel});
    ir::Launch::Part& part =
        step.launches.back().parts.emplace_back(ir::Launch::Part{.blocks = written.blocks});
    for (const std::vector<ir::Binding>& argument : written.bindings)
      part.bindings.push_back(argument[node]);
  }
}

}  // namespace braze::codegen
