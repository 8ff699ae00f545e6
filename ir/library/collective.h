// Operations between the ranks of a group.
//
// A kCollective is what the program wrote. It is an effect: it counts wherever it stands in a
// graph, whether or not anything reads it. The first passes turn it into a kExchange of flat
// vectors, whose order is data like any other: see passes/collectives/expand.h.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

// Both enums are part of the saved format.
enum class CollectiveKind : uint8_t {
  kAllReduce,
  kReduceScatter,
  kReduceToRoot,  // the other ranks get zeros
  kBroadcast,
  kAllGather,
  kAllToAll,
  kShift,      // in a ring
  kOpenShift,  // along a line: a rank that nothing reaches gets zeros
};
enum class Combination : uint8_t { kSum, kMean, kMax, kMin };

// An axis that is divided among the ranks.
struct Division {
  int64_t axis = -1;
  Dims lengths;  // by rank; empty if there is no such axis

  [[nodiscard]] bool exists() const { return !lengths.empty(); }
  [[nodiscard]] bool is_even() const;
  [[nodiscard]] int64_t length(int rank) const { return exists() ? lengths[rank] : 1; }
  [[nodiscard]] int64_t start(int rank) const;
  [[nodiscard]] int64_t total() const { return start(static_cast<int>(lengths.size())); }
  // As numpy.array_split does: the first ranks take one more.
  static Division of(int64_t axis, int64_t length, int64_t ranks);
};

struct Collective {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  int64_t group = 0;  // the world is 0, and the others count up as a process makes them
  int64_t ranks = 1;
  Combination combination = Combination::kSum;
  int64_t peer = 0;  // the root, or the distance of a shift
  Division split;    // of the operand, whose parts go to the ranks
  Division join;     // of the result, whose parts come from them

  [[nodiscard]] bool reduces() const;
  [[nodiscard]] bool takes_extreme() const {
    return combination == Combination::kMax || combination == Combination::kMin;
  }
  [[nodiscard]] std::string_view name() const;  // "all_reduce"
  // Of the same linear map. It takes no extreme.
  [[nodiscard]] Collective transposed() const;
  [[nodiscard]] Type result_type(Type operand, int rank) const;

  [[nodiscard]] Dims attributes() const;
  static Collective of(const Node& node);  // a valid kCollective
};

// The last result of both ops. Its value means nothing.
inline constexpr int kTokenResult = 1;
inline Type token_type() { return {DType::kU8}; }

// The vectors hold the parts for the ranks, or from them, one after another. A reduction's are i32,
// i64, f32 or f64, and it takes their sum, or the maximum of integers.
struct Exchange {
  Collective collective;
  Type traced;  // the collective's operand

  // The elements of a vector for one position of the divided axes.
  [[nodiscard]] int64_t unit() const;
  // "all_reduce (mean) of f32[4,8]". Ranks that agree have the same text.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] Dims attributes() const;
  static Exchange of(const Node& node);  // a valid kExchange
};

inline NodeId exchanged_value(NodeId exchange) { return exchange + 1; }  // in a plan's graph
// Of a kExchange's operand, and of its result.
int64_t bytes_given(const Graph& graph, const Node& exchange);
inline int64_t bytes_taken(const Node& exchange) { return exchange.results[0].bytes(); }

absl::Status verify_collective(const Graph& graph, const Node& node);
absl::Status verify_exchange(const Graph& graph, const Node& node);
std::string describe_collective(const Graph& graph, const Node& node);
std::string describe_exchange(const Graph& graph, const Node& node);

}  // namespace braze::ir
