// Expands what follows x as polynomials in x and t, where t = tanh(c (x + 0.044715 x^3)), and looks
// for x / 2 + x t / 2.
#include "passes/route/gelu.h"

#include <array>
#include <cmath>

#include <limits>
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;

// The usual spellings take about a dozen.
constexpr size_t kMostNodes = 24;
constexpr double kRootTwoOverPi = 0.7978845608028654;
constexpr double kCubicTerm = 0.044715;

constexpr int kPowersOfX = 4;
constexpr int kPowersOfT = 2;
// The coefficient of x^i t^j is at i + kPowersOfX * j.
using Polynomial = std::array<double, static_cast<size_t>(kPowersOfX) * kPowersOfT>;
constexpr Polynomial kX = {0, 1};
constexpr Polynomial kT = {0, 0, 0, 0, 1};
constexpr Polynomial kTanhArgument = {0, kRootTwoOverPi, 0, kRootTwoOverPi* kCubicTerm};
constexpr Polynomial kGelu = {0, 0.5, 0, 0, 0, 0.5};

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kPowersOfX + j % kPowersOfX >= kPowersOfX || i + j >= result.size()) {
        return std::nullopt;
      }
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

// Constants are rounded to the dtype, and a coefficient is the product of two of them.
bool is_close(const Polynomial& actual, const Polynomial& expected, ir::DType dtype) {
  const double tolerance = dtype == ir::DType::kBF16 ? 0x1p-7 : 0x1p-10;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(actual[i] - expected[i]) <= tolerance * expected[i])) return false;
  }
  return true;
}

class Expansion {
 public:
  Expansion(const ir::Graph& graph, NodeId x) : graph_(graph), dtype_(graph[x].type.dtype) {
    known_[x] = kX;
  }

  // Expands `id`, whose operands are numbers or were expanded before. False if it is no polynomial.
  bool add(NodeId id) {
    const std::optional<Polynomial> value = expand(graph_[id]);
    if (value) known_[id] = *value;
    return value.has_value();
  }
  [[nodiscard]] bool is_gelu(NodeId id) const {
    return graph_[id].type.dtype == dtype_ && is_close(known_.at(id), kGelu, dtype_);
  }
  [[nodiscard]] const Guards& guards() const { return guards_; }

 private:
  std::optional<Polynomial> operand(NodeId id) {
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    const std::optional<double> number = read_number(graph_, id, guards_);
    return number ? std::optional(Polynomial{*number}) : std::nullopt;
  }

  std::optional<Polynomial> expand(const ir::Node& node) {
    if (ir::kind(node.op) != ir::OpKind::kElementwise) return std::nullopt;
    std::optional<Polynomial> a = operand(node.operands.front());
    const std::optional<Polynomial> b = operand(node.operands.back());
    if (!a || !b) return std::nullopt;
    const double number = b->front();
    const bool is_number = *b == Polynomial{number};
    if (node.op == Op::kCast) {
      return node.type.dtype == dtype_ || ir::is_wide_float(node.type.dtype) ? a : std::nullopt;
    }
    // nn::gelu_tanh keeps x finite.
    if (node.op == Op::kMaximum && is_number && number <= std::numeric_limits<float>::lowest())
      return a;
    if (node.op == Op::kTanh && is_close(*a, kTanhArgument, dtype_)) return kT;
    if (node.op == Op::kAdd) {
      for (size_t i = 0; i < a->size(); ++i) (*a)[i] += (*b)[i];
      return a;
    }
    if (node.op == Op::kMultiply) return multiply(*a, *b);
    if (node.op == Op::kDivide && is_number) return multiply(*a, {1 / number});
    if (node.op == Op::kPow && is_number && (number == 2 || number == 3)) {
      const std::optional<Polynomial> square = multiply(*a, *a);
      return square && number == 3 ? multiply(*square, *a) : square;
    }
    return std::nullopt;
  }

  const ir::Graph& graph_;
  ir::DType dtype_;
  absl::flat_hash_map<NodeId, Polynomial> known_;
  Guards guards_;
};

}  // namespace

std::optional<NodeId> find_gelu(const ir::Graph& graph, const Readers& readers, NodeId x,
                                Guards& guards) {
  Expansion expansion(graph, x);
  absl::btree_set<NodeId> waiting(readers.of(x).begin(), readers.of(x).end());
  for (size_t count = 0; count < kMostNodes && !waiting.empty(); ++count) {
    const NodeId id = *waiting.begin();
    waiting.erase(waiting.begin());
    if (id == graph.size() || !expansion.add(id)) return std::nullopt;
    if (waiting.empty() && expansion.is_gelu(id)) {
      guards.insert(guards.end(), expansion.guards().begin(), expansion.guards().end());
      return id;
    }
    waiting.insert(readers.of(id).begin(), readers.of(id).end());
  }
  return std::nullopt;
}

}  // namespace braze::passes
