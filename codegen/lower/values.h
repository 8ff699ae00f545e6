// Computes elements of a group's nodes. Each element is computed once, however often it is used.
#pragma once

#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/lower/context.h"
#include "codegen/lower/reducer.h"
#include "ir/accesses.h"

namespace braze::codegen {

// A point of the domain. Where a mask is false the point or its row does not exist, and nothing
// may be loaded for it.
struct Site {
  ir::Point point;
  Index position = ir::kNoIndex;
  Value mask = kNoValue;
  Value row_mask = kNoValue;
};

class Values {
 public:
  explicit Values(Context& context);

  // The element of a member, or of an input that is read pointwise, that belongs to the site.
  Value of(NodeId id, const Site& site);
  // Makes `value` that element from now on.
  void provide(NodeId id, const Site& site, Value value);
  // Where that element lies in the node's buffer.
  Index index_of(NodeId id, const Site& site) { return own_element(id, site).index; }

  // Any element of a node that depends on no member.
  Value at(NodeId id, const ir::Coordinates& coordinates, Value mask);
  // Asked for each element before it is computed or loaded, so that a kernel can keep values in
  // registers or shared memory. It gives kNoValue if it has none.
  using Source = std::function<Value(NodeId, const ir::Coordinates&, Value mask)>;
  void take_from(Source source) { source_ = std::move(source); }

  // See ir::LoopKernel::lanes. All the warp's threads have to compute the same nodes.
  void share_reductions(int lanes, Index lane) {
    lanes_ = lanes;
    lane_ = lane;
  }

  // An operand of `member` at the point that the member iterates over.
  Value operand(const ir::Member& member, int number, const Site& site);
  // One of the two elements that a member of OpKind::kPairs has at the site.
  Write part(const ir::Member& pairs, int which, const Site& site);
  Term term(const ir::Member& reduction, const Site& site);
  // Of the element `at` of a reduction that is no member.
  Term term(NodeId reduction, const ir::Coordinates& at, Index position);

  // An index into an axis, wrapped once. One that is out of range counts as a fault of `id`.
  struct Checked {
    Index index;  // 0 if it is out of range
    Value in_range;
  };
  Checked check_index(NodeId id, Value index, int64_t extent, Value mask);
  // Raises the faults found so far. The region in which they were found is still open.
  void raise_faults();

 private:
  struct Element {
    NodeId node;
    ir::Coordinates at;
    Index index;
    Value mask;
  };

  Element element(NodeId id, ir::Coordinates at, Value mask);
  Element own_element(NodeId id, const Site& site);
  // Runs `attempt` until it lacks nothing, computing in between what it lacked.
  template <class Attempt>
  auto resolve(const Site& site, Attempt attempt);
  void compute_missing();
  // kNoValue if it is not computed yet, and then it joins missing_.
  Value need(const Element& wanted);
  Term need_term(NodeId reduction, const ir::Coordinates& at, Value mask, Index position);
  [[nodiscard]] Value known(const Element& element) const;
  [[nodiscard]] bool is_input(NodeId id) const;

  [[nodiscard]] Value mask_of_load(const Element& element) const;
  [[nodiscard]] bool strays(const Element& element) const;
  Value attempt(const Element& element);
  Value elementwise(const Element& element);
  Value view(const Element& element);
  Value gather(const Element& element);
  Value random_bits(const Element& element);
  Value short_reduction(const Element& element);
  Value range_sum(const Element& element);
  [[nodiscard]] bool is_same_for_lanes(Index index) const;
  void add_level(const Element& element, size_t level, Value start, Value end, Value total);
  Value across_lanes(Op op, Value value);
  void add_ranges_of_warp(NodeId terms, Value start, Value end, Value total);
  void add_range(const Element& element, NodeId terms, Value start, Value end, Value total);

  Context& context_;
  const ir::Graph& graph_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  absl::flat_hash_map<NodeId, const ir::Member*> members_;
  absl::flat_hash_map<std::tuple<NodeId, Index, Value>, Value> known_;

  absl::flat_hash_map<Value, Value> narrow_positions_;  // by the element of an iota
  const Site* site_ = nullptr;
  Source source_;
  int lanes_ = 1;
  Index lane_ = ir::IndexPool::kZero;
  absl::flat_hash_map<DType, Memory> tiles_of_terms_;
  // Within a kRangeSum, a load that is the same for all lanes needs only `common_mask` of `mask`.
  struct RangeLanes {
    Index position = ir::IndexPool::kZero;
    Value mask = kNoValue;
    Value common_mask = kNoValue;
  } range_lanes_;
  std::vector<Element> missing_;
  std::vector<std::pair<NodeId, Value>> faults_;
};

}  // namespace braze::codegen
