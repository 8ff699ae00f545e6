#include "codegen/lower/values.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/lower/arithmetic.h"
#include "ir/attributes.h"
#include "ir/loop_kernel.h"

namespace braze::codegen {

using ir::Coordinates;
using ir::Node;
using ir::OpKind;

namespace {

// Where an instruction holds one constant, the second goes in a register, so that one instruction
// does both steps of (x & mask) | bits.
Value bits_to_set(Builder& b, Value masked, Value bits) {
  const auto is_constant = [&](Value value) { return b[value].code == Code::kConstant; };
  if (b.dtype(bits) == DType::kBool || !is_constant(bits) || b[masked].code != Code::kCompute ||
      b[masked].op != Op::kAnd || !is_constant(b[masked].operands[1])) {
    return bits;
  }
  return b.scalar("bits", b.dtype(bits), {ir::Binding::Kind::kLiteral, b[bits].immediate});
}

}  // namespace

Values::Values(Context& context)
    : context_(context),
      graph_(context.graph),
      b_(context.b),
      addressing_(context.addressing),
      pool_(context.pool) {
  for (const ir::Member& member : context.group.members) {
    // No member reads pairs, which have two elements for each point.
    if (kind(graph_[member.node].op) != OpKind::kPairs) members_[member.node] = &member;
  }
}

Values::Element Values::element(NodeId id, Coordinates at, Value mask) {
  // A stencil's small shifts are part of its code, so that all paths to a neighbour share one load.
  if (context_.schedule.kind == ir::Schedule::Kind::kStencil) {
    for (Index& coordinate : at) {
      ir::Sum sum = pool_[coordinate];
      const int64_t constant = sum.constant();
      sum.literal =
          std::abs(constant) <= 2 * context_.target.tuning->stencils.max_halo ? constant : 0;
      sum.offset = constant - sum.literal;
      coordinate = pool_.make(std::move(sum));
    }
  }
  const Index index = ir::flatten(pool_, at, graph_[id].type.shape);
  return {id, std::move(at), index, mask};
}

Values::Element Values::own_element(NodeId id, const Site& site) {
  const ir::Domain& domain = context_.group.domain;
  const ir::Dims& shape = graph_[id].type.shape;
  const auto member = members_.find(id);
  if (member != members_.end() &&
      (member->second->per_row || kind(graph_[id].op) == OpKind::kReduction)) {
    return element(id, ir::reshape(pool_, site.point.row, domain.extents(false), shape),
                   site.row_mask);
  }
  return element(id, ir::reshape(pool_, site.point.at, domain.extents(), shape), site.mask);
}

bool Values::is_input(NodeId id) const {
  return std::ranges::binary_search(context_.group.inputs, id);
}

Value Values::known(const Element& element) const {
  const auto found = known_.find({element.node, element.index, element.mask});
  return found != known_.end() && b_.is_usable(found->second) ? found->second : kNoValue;
}

Value Values::need(const Element& wanted) {
  // Fusion has shown that members read each other only at the point being computed.
  const bool is_member = members_.contains(wanted.node);
  const Element& element = is_member ? own_element(wanted.node, *site_) : wanted;
  const Node& node = graph_[element.node];
  if (node.op == Op::kConstant) return b_.bits(node.type.dtype, ir::constant_bits(node));
  if (node.op == Op::kScalar) {
    return b_.scalar("scalar", node.type.dtype,
                     {ir::Binding::Kind::kScalar, ir::scalar_slot(node)});
  }
  const Value value = known(element);
  if (value == kNoValue) missing_.push_back(element);
  return value;
}

// Chains may be thousands of nodes long, so this keeps its own stack.
void Values::compute_missing() {
  std::vector<Element> stack;
  while (!missing_.empty() || !stack.empty()) {
    std::move(missing_.rbegin(), missing_.rend(), std::back_inserter(stack));
    missing_.clear();
    const Element& top = stack.back();
    if (known(top) == kNoValue) {
      const Value value = attempt(top);
      if (!missing_.empty()) continue;
      known_[{top.node, top.index, top.mask}] = value;
    }
    stack.pop_back();
  }
}

template <class Attempt>
auto Values::resolve(const Site& site, Attempt attempt) {
  site_ = &site;
  while (true) {
    auto result = attempt();
    if (missing_.empty()) return result;
    compute_missing();
  }
}

Value Values::of(NodeId id, const Site& site) {
  const Element own = own_element(id, site);
  return resolve(site, [&] { return need(own); });
}

Value Values::at(NodeId id, const Coordinates& coordinates, Value mask) {
  const Element wanted = element(id, coordinates, mask);
  const Site site{.mask = mask};
  return resolve(site, [&] { return need(wanted); });
}

void Values::provide(NodeId id, const Site& site, Value value) {
  const Element own = own_element(id, site);
  known_[{id, own.index, own.mask}] = value;
}

Value Values::operand(const ir::Member& member, int number, const Site& site) {
  const Element wanted =
      element(graph_[member.node].operands[number],
              site.point.in(pool_, graph_, context_.group.domain, member), site.mask);
  return resolve(site, [&] { return need(wanted); });
}

Write Values::part(const ir::Member& pairs, int which, const Site& site) {
  const Node& node = graph_[pairs.node];
  const Value mask = pairs.per_row ? site.row_mask : site.mask;
  Coordinates at = site.point.in(pool_, graph_, context_.group.domain, pairs);
  const Element operand = element(node.operands[which], at, mask);
  at.push_back(pool_.literal(which));
  const Element own = element(pairs.node, at, mask);
  addressing_.expect_pairs();
  return {own.index, mask,
          resolve(site, [&] { return need(node.op == Op::kInterleave ? operand : own); })};
}

Term Values::term(const ir::Member& reduction, const Site& site) {
  const Coordinates at = site.point.in(pool_, graph_, context_.group.domain, reduction);
  return resolve(site, [&] { return need_term(reduction.node, at, site.mask, site.position); });
}

Term Values::term(NodeId reduction, const Coordinates& at, Index position) {
  const Coordinates place = ir::reduced_position(pool_, graph_, graph_[reduction], at, position);
  const Site site;
  return resolve(site, [&] { return need_term(reduction, place, kNoValue, position); });
}

Term Values::need_term(NodeId reduction, const Coordinates& at, Value mask, Index position) {
  const Op op = graph_[reduction].op;
  const NodeId id = graph_[reduction].operands[0];
  const Node& node = graph_[id];
  const bool contracts = (op == Op::kSum || op == Op::kMean) && node.op == Op::kMultiply &&
                         is_wide_float(node.type.dtype) && context_.plan.has_one_use[id] &&
                         !members_.contains(id) && !is_input(id);
  if (!contracts) return {.value = need(element(id, at, mask)), .position = position};
  return {need(element(node.operands[0], at, mask)), need(element(node.operands[1], at, mask)),
          position};
}

// A CPU sees that its lanes load the same element only if no mask tells them apart.
Value Values::mask_of_load(const Element& element) const {
  if (element.mask == range_lanes_.mask && is_same_for_lanes(element.index))
    return range_lanes_.common_mask;
  if (context_.simt || element.mask != site_->mask || site_->position == ir::kNoIndex)
    return element.mask;
  const bool ignores_position =
      std::ranges::all_of(pool_[site_->position].terms, [&](const ir::Term& term) {
        bool is_absent = true;
        pool_.visit(element.index,
                    [&](const ir::Atom& atom) { is_absent &= atom != pool_.atom(term.atom); });
        return is_absent;
      });
  return ignores_position ? site_->row_mask : element.mask;
}

// As where the other piece of a concat is chosen. Only a CPU's masked loads are slower for it.
bool Values::strays(const Element& element) const {
  constexpr int64_t kNearElements = 1024;
  constexpr int64_t kRareShare = 256;
  if (context_.simt || element.mask == kNoValue) return false;
  const int64_t size = graph_[element.node].type.size();
  const auto [low, high] = pool_.range(pool_[element.index]);
  return std::max(-low, high - size) > std::max(kNearElements, size / kRareShare);
}

Value Values::attempt(const Element& element) {
  const Node& node = graph_[element.node];
  if (const Value given = source_ ? source_(element.node, element.at, element.mask) : kNoValue;
      given != kNoValue) {
    return given;
  }
  if (is_input(element.node)) {
    return addressing_.load(context_.input(element.node), element.index, mask_of_load(element),
                            strays(element));
  }

  switch (kind(node.op)) {
    case OpKind::kSource:
      if (node.op == Op::kRandomBits) return random_bits(element);
      if (node.op == Op::kUndefined) return b_.bits(node.type.dtype, 0);
      if (node.op == Op::kIota) {
        const Value position = addressing_.emit(element.index);
        const Value wide = b_.cast(position, DType::kI64);
        narrow_positions_[wide] = position;
        return wide;
      }
      break;
    case OpKind::kView:
      return node.op == Op::kGather ? gather(element) : view(element);
    case OpKind::kReduction:
      return short_reduction(element);
    case OpKind::kElementwise:
      return elementwise(element);
    case OpKind::kRangeSum:
      return range_sum(element);
    case OpKind::kPairs:
    case OpKind::kScatter:
    case OpKind::kScan:
    case OpKind::kAssembly:
    case OpKind::kContraction:
    case OpKind::kLibrary:
    case OpKind::kCall:
    case OpKind::kResult:
      break;  // these are always fusion roots, whose values are provided or loaded
  }
  support::unreachable();
}

Value Values::elementwise(const Element& element) {
  const Node& node = graph_[element.node];
  Element wanted = element;
  absl::InlinedVector<Value, 3> operands;
  for (const NodeId operand : node.operands) {
    wanted.node = operand;
    operands.push_back(need(wanted));
  }
  if (!missing_.empty()) return kNoValue;
  // The distance between two positions needs no more bits than they do.
  if (node.op == Op::kSubtract && narrow_positions_.contains(operands[0]) &&
      narrow_positions_.contains(operands[1])) {
    return b_.cast(b_.difference(narrow_positions_[operands[0]], narrow_positions_[operands[1]]),
                   DType::kI64);
  }
  if (context_.target.instructions.one_immediate && node.op == Op::kOr)
    operands[1] = bits_to_set(b_, operands[0], operands[1]);
  // The pieces of a concat or a pad are also computed where they do not count, from zeros. Those
  // would send the whole warp through the slow path of a division or a root.
  if (context_.target.instructions.slow_division && is_float(node.type.dtype) &&
      (node.op == Op::kDivide || node.op == Op::kSqrt) && element.mask != kNoValue &&
      element.mask != site_->mask && element.mask != site_->row_mask) {
    for (Value& operand : operands)
      operand = b_.select(element.mask, operand, b_.number(b_.dtype(operand), 1));
  }
  if (node.op != Op::kCustom) return apply(b_, node.op, node.type.dtype, operands);
  // A custom function may call maths functions.
  for (Value& operand : operands) operand = b_.opaque(operand);
  return b_.pure({.code = Code::kCompute,
                  .dtype = node.type.dtype,
                  .op = Op::kCustom,
                  .immediate = b_.source(graph_.sources[ir::source_number(node)]),
                  .operands = {operands.begin(), operands.end()}});
}

Value Values::view(const Element& element) {
  absl::InlinedVector<std::pair<Value, Value>, 2> choices;  // (condition, value), last first
  if (graph_[element.node].op == Op::kPart) addressing_.expect_pairs();
  ir::Reads reads = ir::reads(pool_, graph_, element.node, element.at);
  for (auto read = reads.rbegin(); read != reads.rend(); ++read) {
    if (graph_[read->operand].type.size() == 0) continue;
    const std::optional<Value> counts = addressing_.test(read->bounds);
    if (!counts) continue;
    const Value mask = b_.both(element.mask, *counts);
    choices.emplace_back(*counts, need(this->element(read->operand, std::move(read->at), mask)));
    if (*counts == kNoValue) break;
  }
  if (!missing_.empty()) return kNoValue;
  // Where no read counts, the element itself is masked.
  Value result =
      choices.empty() ? b_.bits(graph_[element.node].type.dtype, 0) : choices.back().second;
  for (auto choice = choices.rbegin(); choice != choices.rend(); ++choice) {
    result = b_.select(choice->first, choice->second, result);
  }
  return result;
}

Values::Checked Values::check_index(NodeId id, Value index, int64_t extent, Value mask) {
  const bool is_signed = is_signed_integer(b_.dtype(index));
  const bool is_short = byte_size(b_.dtype(index)) <= 4 && addressing_.index_type() == DType::kI32;
  const DType as_signed = is_short ? DType::kI32 : DType::kI64;
  const DType as_unsigned = is_short ? DType::kU32 : DType::kU64;
  const Value limit = b_.size("extent", as_signed, extent);
  Value wrapped = b_.cast(index, as_signed);
  if (is_signed) {
    wrapped = b_.select(b_.compute(Op::kLess, wrapped, b_.integer(as_signed, 0)),
                        b_.compute(Op::kAdd, wrapped, limit), wrapped);
  }
  const Value in_range =
      b_.compute(Op::kLess, b_.cast(wrapped, as_unsigned), b_.cast(limit, as_unsigned));
  faults_.emplace_back(id, b_.both(mask, b_.compute(Op::kNot, in_range)));
  const Value safe =
      b_.select(in_range, b_.cast(wrapped, addressing_.index_type()), addressing_.literal(0));
  return {addressing_.bind(b_.named(safe, "index"), extent), in_range};
}

void Values::raise_faults() {
  std::ranges::sort(faults_);
  faults_.erase(std::unique(faults_.begin(), faults_.end()), faults_.end());
  Value any = kNoValue;
  for (size_t i = 0; i < faults_.size(); ++i) {
    const auto [id, condition] = faults_[i];
    any = any == kNoValue ? condition : b_.compute(Op::kOr, any, condition);
    if (i + 1 < faults_.size() && faults_[i + 1].first == id) continue;
    addressing_.store_now(context_.fault_flag(id), addressing_.literal(0), 0,
                          std::exchange(any, kNoValue), b_.integer(DType::kI32, 1));
  }
  faults_.clear();
}

Value Values::gather(const Element& element) {
  const Node& node = graph_[element.node];
  absl::InlinedVector<Value, 2> indices;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    indices.push_back(need({node.operands[i], element.at, element.index, element.mask}));
  }
  if (!missing_.empty()) return kNoValue;
  const ir::Dims& shape = graph_[node.operands[0]].type.shape;
  Coordinates loaded;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (ir::axis_sources(node)[axis] != ir::kIndexed) continue;
    loaded.push_back(
        check_index(element.node, indices[loaded.size()], shape[axis], element.mask).index);
  }
  return need(this->element(node.operands[0], ir::indexed_position(node, element.at, loaded),
                            element.mask));
}

Value Values::random_bits(const Element& element) {
  const Node& node = graph_[element.node];
  const Value seed = need(this->element(node.operands[0], {}, kNoValue));
  const Value stream = need(this->element(node.operands[1], {}, kNoValue));
  if (!missing_.empty()) return kNoValue;
  Value counter = addressing_.emit(pool_.divide(element.index, ir::kPhiloxWords));
  // Shows the compiler that the upper half is 0.
  if (b_.dtype(counter) == DType::kI32) counter = b_.cast(counter, DType::kU32);
  const auto words = philox(b_, seed, stream, b_.cast(counter, DType::kU64));
  const Index which = pool_.modulo(element.index, ir::kPhiloxWords);
  if (pool_[which].terms.empty()) return words[pool_[which].constant()];
  Value result = words[0];
  for (int word = 1; word < ir::kPhiloxWords; ++word) {
    result = b_.select(b_.compute(Op::kEqual, addressing_.emit(which), addressing_.literal(word)),
                       words[word], result);
  }
  return result;
}

// Always in the same order, so that every kernel that recomputes it gets the same value.
Value Values::short_reduction(const Element& element) {
  const Node& node = graph_[element.node];
  std::vector<Term> terms;
  const int64_t length = ir::reduced_length(graph_, node);
  const int lanes =
      ir::lanes_share_reduction(pool_, element.index, length, lane_, lanes_) ? lanes_ : 1;
  for (int64_t i = 0; i < length / lanes; ++i) {
    const Index position = pool_.add(pool_.literal(i), lane_, lanes > 1 ? length / lanes : 0);
    terms.push_back(need_term(element.node,
                              ir::reduced_position(pool_, graph_, node, element.at, position),
                              element.mask, position));
  }
  if (!missing_.empty()) return kNoValue;
  const Reducer reducer(context_, element.node);
  return reducer.finish(reducer.across_lanes(reducer.of(terms), lanes));
}

}  // namespace braze::codegen
