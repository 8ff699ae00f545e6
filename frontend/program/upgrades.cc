#include "frontend/program/upgrades.h"

#include <algorithm>
#include <array>
#include <map>

#include "frontend/program/saved_graph.h"
#include "frontend/trace/shape.h"
#include "support/status.h"

namespace braze::frontend {
namespace {

// In version 1 a node had one result, so qr, svd, eigh and custom kernels laid theirs out in one
// vector. Each becomes a node with several results, and a concat that builds that vector. A
// parameter also stated its buffer's alignment and donation, which no reader used.
class FromVersion1 {
 public:
  static absl::Status upgrade(ir::GraphSyntax& syntax) {
    if (!syntax.functions.empty())
      return absl::InvalidArgumentError("format version 1 has no functions");
    FromVersion1 step;
    std::vector<ir::NodeId> ids;
    for (ir::NodeSyntax& node : syntax.main.nodes) {
      step.line_ = node.line;
      for (ir::NodeId& operand : node.operands) operand = ids[operand];
      BRAZE_RETURN_IF_ERROR(step.convert(std::move(node)));
      ids.push_back(static_cast<ir::NodeId>(step.nodes_.size()) - 1);
    }
    for (ir::NodeId& output : syntax.main.outputs) output = ids[output];
    syntax.main.nodes = std::move(step.nodes_);
    syntax.main.guards.clear();
    return absl::OkStatus();
  }

 private:
  using Ids = absl::InlinedVector<ir::NodeId, 4>;

  // A custom kernel's attributes: its source, its launch, and then each output's offset in bytes.
  static constexpr size_t kZeroOutputsAttribute = 8;
  static constexpr size_t kFirstOffsetAttribute = 10;

  static bool is_within_limits(const ir::Type& type) {
    return shape_fault(make_shape(type.shape)).empty();
  }

  [[nodiscard]] absl::Status malformed(const ir::NodeSyntax& node) const {
    return ir::error_at_line(line_,
                             node.op.substr(0, 40) + " does not have the form of format version 1");
  }

  ir::NodeId add(ir::NodeSyntax node) {
    node.line = line_;
    nodes_.push_back(std::move(node));
    return static_cast<ir::NodeId>(nodes_.size()) - 1;
  }

  // The last node that this adds stands for `node`.
  absl::Status convert(ir::NodeSyntax node) {
    if (node.types.size() != 1) return malformed(node);
    if (node.op == "qr" || node.op == "svd" || node.op == "eigh")
      return unpack_decomposition(std::move(node));
    if (node.op == "custom_kernel") return unpack_kernel(std::move(node));
    if (node.op == "parameter") {
      if (node.attributes.size() != 3) return malformed(node);
      node.attributes.resize(1);
    }
    add(std::move(node));
    return absl::OkStatus();
  }

  absl::Status unpack_decomposition(ir::NodeSyntax node) {
    if (node.operands.size() != 1) return malformed(node);
    const ir::Type matrices = nodes_[node.operands[0]].types[0];
    if (matrices.rank() < 2) return malformed(node);
    const int64_t m = matrices.shape.back();
    const int64_t n = matrices.shape[matrices.rank() - 2];
    const auto batch_of = [&](std::initializer_list<int64_t> inner) {
      ir::Type type{matrices.dtype, {matrices.shape.begin(), matrices.shape.end() - 2}};
      type.shape.insert(type.shape.end(), inner);
      return type;
    };
    std::vector<ir::Type> results = {matrices};
    if (node.op == "qr") results.push_back(batch_of({std::min(m, n), m}));
    if (node.op == "svd") results.push_back(batch_of({n, n}));
    if (node.op != "qr") results.push_back(batch_of({n}));
    if (!std::ranges::all_of(results, is_within_limits)) return malformed(node);

    const std::vector<ir::Type> packed = std::exchange(node.types, results);
    const ir::NodeId whole = add(std::move(node));
    Ids pieces;
    for (const ir::Type& type : results) {
      const ir::NodeId result = add({{type}, "result", {whole}, {std::ssize(pieces)}});
      pieces.push_back(add({{{type.dtype, {type.size()}}}, "reshape", {result}}));
    }
    add({packed, "concat", pieces, {0}});
    return absl::OkStatus();
  }

  // Each output takes the stretch of the vector from its offset to the next. Empty outputs all had
  // the offset 0, so the file does not say which of the outputs there is the real one. They are all
  // cleared, and joined with an `or`.
  absl::Status unpack_kernel(ir::NodeSyntax node) {
    if (node.attributes.size() <= kFirstOffsetAttribute) return malformed(node);
    const ir::Dims offsets(node.attributes.begin() + kFirstOffsetAttribute, node.attributes.end());
    node.attributes.resize(kFirstOffsetAttribute);
    if (offsets == ir::Dims{0}) {
      add(std::move(node));
      return absl::OkStatus();
    }
    const ir::Type packed = node.types[0];
    if (packed.rank() != 1 || !is_within_limits(packed)) return malformed(node);
    const int width = ir::byte_size(packed.dtype);
    std::map<int64_t, std::vector<int64_t>> outputs_at;
    for (int64_t output = 0; output < std::ssize(offsets); ++output)
      outputs_at[offsets[output]].push_back(output);
    if (outputs_at.begin()->first != 0) return malformed(node);
    if (outputs_at.size() < offsets.size()) node.attributes[kZeroOutputsAttribute] = 1;
    node.types.clear();
    for (const int64_t offset : offsets) {
      const auto next = outputs_at.upper_bound(offset);
      const int64_t end = next == outputs_at.end() ? packed.bytes() : next->first;
      if (offset % width != 0 || end <= offset) return malformed(node);
      node.types.push_back({packed.dtype, {(end - offset) / width}});
    }

    const std::vector<ir::Type> results = node.types;
    const ir::NodeId whole = add(std::move(node));
    Ids pieces;
    for (const auto& [offset, outputs] : outputs_at) {
      const ir::Type& type = results[outputs[0]];
      ir::NodeId piece = ir::kNoNode;
      for (const int64_t output : outputs) {
        const ir::NodeId result = add({{type}, "result", {whole}, {output}});
        piece = piece == ir::kNoNode ? result : add({{type}, "or", {piece, result}});
      }
      pieces.push_back(piece);
    }
    add({{packed}, "concat", pieces, {0}});
    return absl::OkStatus();
  }

  std::vector<ir::NodeSyntax> nodes_;
  int line_ = 0;
};

constexpr std::array kUpgrades = {FromVersion1::upgrade};
static_assert(kUpgrades.size() == kFormatVersion - 1, "each older version needs its step");

}  // namespace

absl::Status upgrade(ir::GraphSyntax& syntax, int version) {
  return kUpgrades[version - 1](syntax);
}

}  // namespace braze::frontend
