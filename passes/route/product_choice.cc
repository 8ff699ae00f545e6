#include "passes/route/product_choice.h"

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "ir/matrix.h"
#include "passes/route/gelu.h"
#include "passes/route/match.h"
#include "passes/route/strided_view.h"
#include "passes/schedule/product_tiles.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Op;

constexpr int kLongestEpilogue = 64;

// Batches that all share their right operand are further rows of one product.
ir::ProductShape folded_shape(const ir::Graph& graph, const ir::Node& matmul) {
  const ir::Dims& shape = matmul.type.shape;
  const size_t rank = shape.size();
  ir::ProductShape folded{ir::product(absl::MakeConstSpan(shape).first(rank - 2)), shape[rank - 2],
                          shape.back(), graph[matmul.operands[0]].type.shape.back()};
  const ir::Dims strides = deepest_view(graph, matmul.operands[1]).layout.strides;
  if (std::all_of(strides.begin(), strides.end() - 2, [](int64_t stride) { return stride == 0; }))
    folded.rows *= std::exchange(folded.batches, 1);
  return folded;
}

// The elementwise work that follows a product.
struct Epilogue {
  NodeId last = ir::kNoNode;
  double cost = 0;
  bool needs_pass = false;  // of its own through memory, after a library call
};

class ProductChooser {
 public:
  ProductChooser(const ir::Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        tuning_(target.tuning->matrices),
        readers_(graph),
        choices_(graph.size()) {}

  std::vector<ProductChoice> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::kMatmul) choose(id);
    }
    for (const auto& [key, launch] : launches_) choose_by_time(launch);
    return std::move(choices_);
  }

 private:
  // Products of one left operand that would be one kernel, or equal ones.
  struct Launch {
    std::vector<NodeId> products;
    Epilogue epilogue;
    bool needs_panels = false;
  };

  // The value beneath an operand's views and widening, if only this product needs it. Else no node.
  [[nodiscard]] NodeId computed_for(NodeId operand) const {
    if (widened_from(graph_, operand))
      operand = graph_[deepest_view(graph_, operand).base].operands[0];
    const NodeId base = deepest_view(graph_, operand).base;
    const ir::OpKind sort = kind(graph_[base].op);
    const bool is_computed = sort == ir::OpKind::kElementwise ||
                             (sort == ir::OpKind::kView && graph_[base].op != Op::kUpdate);
    return is_computed && readers_.of(base).size() == 1 ? base : ir::kNoNode;
  }

  // Whether an index picks the same matrix for many batches.
  [[nodiscard]] bool is_picked(NodeId operand) const {
    const NodeId base = computed_for(operand);
    return base != ir::kNoNode && graph_[base].op == Op::kGather &&
           graph_[base].type.size() > graph_[graph_[base].operands[0]].type.size();
  }

  // The 8-bit type that both operands come from, if the tensor cores should take that.
  [[nodiscard]] std::optional<DType> bytes_of_operands(const ir::Node& matmul,
                                                       const ir::ProductShape& shape) const {
    // No block would share its depth with another.
    if (matmul.type.size() < shape.depth) return std::nullopt;
    const int64_t tokens = shape.tokens();
    const DType result = matmul.type.dtype;
    const auto source = [&](int side) { return converted_from(graph_, matmul.operands[side]); };
    const DType type = result == DType::kI8     ? result
                       : source(0) == source(1) ? source(0).value_or(result)
                                                : result;
    const bool takes = type == DType::kI8 ? (result == DType::kI8 || result == DType::kI32) &&
                                                tokens >= tuning_.least_integer_tokens
                                          : ir::is_float8(type) && ir::is_half(result) &&
                                                target_.instructions.async_products &&
                                                tokens > tuning_.max_tokens_for_stored_weights;
    return takes ? std::optional(type) : std::nullopt;
  }

  [[nodiscard]] Epilogue epilogue_of(NodeId product) const {
    Epilogue epilogue;
    Guards unused;
    NodeId folded = product;  // the last node that a library call would compute
    bool feeds_reduction = false;
    absl::btree_set<NodeId> pending = {product};
    for (int length = 0; !pending.empty() && length < kLongestEpilogue; ++length) {
      const NodeId id = epilogue.last = pending.extract(pending.begin()).value();
      if (id != product) epilogue.cost += info(graph_[id].op).cost;
      for (const NodeId reader : readers_.of(id)) {
        if (reader == graph_.size() || is_added_by_later_product(id, reader, product)) continue;
        const ir::OpKind sort = kind(graph_[reader].op);
        if (sort == ir::OpKind::kElementwise || graph_[reader].op == Op::kReshape)
          pending.insert(reader);
        feeds_reduction |= sort == ir::OpKind::kReduction || sort == ir::OpKind::kScan;
      }
      if (id != folded) continue;
      if (const auto gelu = find_gelu(graph_, readers_, id, unused)) {
        folded = *gelu;
      } else if (pending.size() == 1 && readers_.of(id).size() == 1 &&
                 library_takes(*pending.begin())) {
        folded = *pending.begin();
      }
    }
    // A reduction's kernel has to read the product anyway.
    epilogue.needs_pass = epilogue.last != folded && !feeds_reduction;
    return epilogue;
  }

  // What follows the sum is then the epilogue of that product.
  [[nodiscard]] bool is_added_by_later_product(NodeId id, NodeId reader, NodeId product) const {
    const ir::Node& sum = graph_[reader];
    return sum.op == Op::kAdd && sum.operands[0] == id && sum.operands[1] > product &&
           graph_[sum.operands[1]].op == Op::kMatmul;
  }

  // See epilogues.h.
  [[nodiscard]] bool library_takes(NodeId id) const {
    const Op op = graph_[id].op;
    Guards unused;
    return op == Op::kReshape || op == Op::kAdd || op == Op::kSubtract ||
           match_scaling(graph_, id, {}, unused).has_value();
  }

  void choose(NodeId id) {
    const ir::Node& matmul = graph_[id];
    ir::ProductShape shape = folded_shape(graph_, matmul);
    const std::optional<DType> bytes = bytes_of_operands(matmul, shape);
    const std::optional<DType> half = half_of_operands(graph_, matmul);
    if ((!bytes && !half) || shape.depth < tuning_.least_depth ||
        std::max({shape.batches * shape.rows, shape.columns, shape.depth}) >
            tuning_.largest_extent ||
        shape.rows * shape.columns < tuning_.least_product / shape.depth) {
      return;
    }
    ProductChoice& choice = choices_[id];
    choice.operands = bytes ? *bytes : *half;
    const auto generate = [&](bool is_streamed, std::string_view note) {
      shape.is_streamed = is_streamed;
      choice.generated = shape;
      choice.note = note;
    };
    if (bytes)
      return generate(
          false,
          "The product is generated, so that tensor cores take its 8-bit operands as they are.");
    const int64_t tiles = shape.batches * ir::ceil_div(shape.rows, tuning_.tile_rows) *
                          ir::ceil_div(shape.columns, ir::kPanelHalves);
    if (2 * tiles >= target_.sm_count &&
        source_of_windows(graph_, matmul.operands[0]) != ir::kNoNode)
      return generate(false, "The product is generated, so that its windows are read in place.");
    const bool has_few_tokens =
        shape.tokens() <= (shape.batches == 1 ? tuning_.max_streamed_tokens : tuning_.block_tokens);
    if (has_few_tokens && computed_for(matmul.operands[shape.weights_operand()]) != ir::kNoNode)
      return generate(true,
                      "The product is generated, so that its weights are computed in registers and "
                      "never stored.");
    if (!has_few_tokens && (is_picked(matmul.operands[0]) || is_picked(matmul.operands[1])))
      return generate(
          false,
          "The product is generated, so that the matrices that an index picks are read in place.");

    const StridedView right = matrix_operand(graph_, matmul.operands[1]);
    const bool are_aligned =
        is_aligned(graph_, right) && is_aligned(graph_, matrix_operand(graph_, matmul.operands[0]));
    const bool has_pipeline =
        target_.instructions.async_products && (are_aligned || gains_by_padding(shape, target_));
    const StridedView weights = matrix_operand(graph_, matmul.operands[shape.weights_operand()]);
    if (shape.tokens() == 1 && !is_aligned(graph_, weights) &&
        graph_[weights.base].type.bytes() > target_.tuning->fusion.large_value) {
      choice.note =
          "The product is a reduction, which is quicker for one token and unaligned rows.";
      return;
    }
    if (shape.depth >= tuning_.least_stored_depth &&
        shape.tokens() <= (has_pipeline ? tuning_.max_tokens_beside_pipeline
                                        : tuning_.max_tokens_for_stored_weights)) {
      return generate(true,
                      "The product is generated, since it has few tokens: the work around it then "
                      "needs no launches.");
    }
    if (!has_pipeline) {
      choice.note = target_.instructions.async_products
                        ? "The product is not generated, since the rows of an operand do not start "
                          "on multiples of 16 bytes."
                        : "The product is not generated, since on this GPU the library is quicker "
                          "for stored operands.";
      return;
    }
    choice.pads = !are_aligned;
    const bool needs_panels = !order_of(right)->transposed;
    const Epilogue epilogue = epilogue_of(id);
    Launch& launch = launches_[{
        matmul.operands[0], shape.batches,
        epilogue.needs_pass ? epilogue.last : -static_cast<int>(epilogue.cost), needs_panels}];
    launch.products.push_back(id);
    if (epilogue.cost >= launch.epilogue.cost) launch.epilogue = epilogue;
    launch.needs_panels = needs_panels;
  }

  void choose_by_time(const Launch& launch) {
    const auto count = static_cast<int>(launch.products.size());
    const ir::Node& first = graph_[launch.products[0]];
    TileProblem problem{.shape = folded_shape(graph_, first),
                        .operands = choices_[launch.products[0]].operands,
                        .result_bytes = byte_size(first.type.dtype),
                        .products = launch.epilogue.needs_pass ? std::min(count, 2) : 1,
                        .needs_panels = launch.needs_panels,
                        .epilogue_cost = launch.epilogue.cost};
    double result_bytes = 0;
    problem.shape.launch_columns = 0;
    for (const NodeId id : launch.products) {
      problem.shape.launch_columns += graph_[id].type.shape.back();
      result_bytes += static_cast<double>(graph_[id].type.bytes());
    }
    double saved = (count - 1) * tuning_.launch_time;
    // A library is quick only for whole chunks, so it writes other rows to a padded copy first.
    if (launch.epilogue.needs_pass || problem.shape.columns % ir::kChunkHalves != 0)
      saved += tuning_.launch_time + 2 * result_bytes / tuning_.memory_rate;
    const double library = least_time(problem, target_) * (1 + tuning_.library_loss);
    const bool saves = saved > tuning_.least_gain * library;
    const bool wins = saves && quickest_tile(problem, target_).time < library + saved;
    for (const NodeId id : launch.products) {
      ProductChoice& choice = choices_[id];
      if (!wins) {
        choice.note =
            saves ? "The product is not generated, since tiles of its shape would lose more time "
                    "than fusion saves."
                  : "The product is not generated, since fusion would save next to nothing.";
        continue;
      }
      choice.generated = folded_shape(graph_, graph_[id]);
      choice.generated->launch_columns = problem.shape.launch_columns;
      choice.note =
          launch.epilogue.needs_pass
              ? "The product is generated, since after a library call its epilogue would need a "
                "pass through memory."
          : count > 1
              ? "The product is generated, so that the products of one input share a launch."
              : "The product is generated, since a library is slow to write rows that do not start "
                "on multiples of 16 bytes.";
    }
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::MatrixTuning& tuning_;
  const Readers readers_;
  std::vector<ProductChoice> choices_;
  absl::flat_hash_map<std::tuple<NodeId, int64_t, int, bool>, Launch> launches_;
};

}  // namespace

bool gains_by_padding(const ir::ProductShape& shape, const ir::Target& target) {
  const ir::ProductTuning& tuning = target.tuning->products;
  return std::min(shape.tokens(), shape.depth) >= tuning.least_padded_side &&
         static_cast<double>(shape.batches * shape.rows * shape.columns) *
                 static_cast<double>(shape.depth) >=
             tuning.least_padded_work * target.sm_count;
}

std::vector<ProductChoice> choose_products(const ir::Graph& graph, const ir::Target& target) {
  return ProductChooser(graph, target).run();
}

}  // namespace braze::passes
