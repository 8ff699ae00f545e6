// Loop fission, with strip mining so that the terms of the reductions stay in the cache.
//
//   for t:  v = f(v);  means[t] = g(mean(v))
//
// becomes
//
//   for each strip:  for j:  v = f(v);  terms[j] = v
//                    totals[strip] = mean(terms, 1)
//   for t:  means[t] = g(totals[t])
//
// The state that depends on a total is late, and belongs to the last loop. The rest is early.
#include "passes/loops/fission.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "ir/library/loop.h"
#include "passes/loops/schedules.h"
#include "passes/loops/trim.h"
#include "passes/rewrite/dead_code.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using Ids = std::vector<NodeId>;

// A thread or a warp takes a shorter reduction within the step.
constexpr int64_t kLeastSplitLength = 256;
// A strip has about four launches, which fewer steps would not repay.
constexpr int64_t kLeastStripSteps = 4;

ir::Type stacked(int64_t count, ir::Type type) {
  type.shape.insert(type.shape.begin(), count);
  return type;
}

Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Adds nodes that all stand for one operation.
struct LoopWriter {
  Graph& graph;
  NodeId origin;

  NodeId add(Node node) const {
    node.origin = origin;
    return graph.add(std::move(node));
  }
  NodeId parameter(const ir::Type& type, int number) const {
    return add(ir::parameter(type, {.number = number}));
  }
  NodeId integer(int64_t value) const {
    return add({Op::kConstant, {ir::DType::kI64}, {}, {value}});
  }
  NodeId successor(NodeId counter) const {
    return add({Op::kAdd, {ir::DType::kI64}, {counter, integer(1)}});
  }

  // whole[index], or whole[index] = row if there is a row.
  NodeId at(NodeId whole, NodeId index, NodeId row = ir::kNoNode) const {
    const ir::Type all = graph[whole].type;
    const ir::Dims shape(all.shape.begin() + 1, all.shape.end());
    ir::Dims sources(all.rank());
    std::iota(sources.begin(), sources.end(), ir::kIndexed);
    const NodeId indices = add({Op::kBroadcast, {ir::DType::kI64, shape}, {index}});
    return add(row == ir::kNoNode ? Node{Op::kGather, {all.dtype, shape}, {whole, indices}, sources}
                                  : Node{Op::kScatterSet, all, {whole, row, indices}, sources});
  }

  // Every loop here has a counter and some other state, and so several results.
  Ids repeat(const ir::FunctionHandle& body, const ir::Dims& slots, const Ids& state,
             const Ids& captures, int64_t count) const {
    Node loop{.op = Op::kRepeat, .attributes = {ir::number_in(graph.functions, body)}};
    loop.attributes.insert(loop.attributes.end(), slots.begin(), slots.end());
    for (const NodeId id : state) loop.results.push_back(graph[id].type);
    for (const NodeId id : joined(state, captures)) loop.operands.push_back(id);
    loop.operands.push_back(integer(count));
    const NodeId whole = add(loop);
    Ids results;
    for (const ir::Type& type : loop.results)
      results.push_back(add({Op::kResult, type, {whole}, {std::ssize(results)}}));
    return results;
  }
};

class Fission {
 public:
  Fission(const Graph& graph, const Node& loop, const ir::Target& target)
      : target_(target),
        function_(ir::callee(graph, loop)),
        body_(remove_dead_nodes(ir::inline_calls(function_.body))),
        slots_(loop.attributes.begin() + 1, loop.attributes.end()),
        states_(ir::state_count(loop)),
        count_(ir::known_count(graph, loop, graph.scalars)) {
    for (int i = 0; i < ir::parameter_count(loop); ++i)
      types_.push_back(graph[loop.operands[i]].type);
  }

  bool is_possible(const Graph& graph, const Node& loop) {
    if (!find_totals() || !divide_state() || !choose_strip()) return false;
    Graph trial{.scalars = graph.scalars};
    Ids operands;
    for (size_t i = 0; i < types_.size(); ++i) {
      const Node& node = graph[loop.operands[i]];
      operands.push_back(trial.add(node.operands.empty() ? node : ir::parameter(node.type, {})));
    }
    write({trial, 0}, operands);
    std::optional<LoopSchedule> last;
    for (const Node& node : trial.nodes) {
      if (!ir::is_loop(node.op)) continue;
      const Graph inner = ir::body_of(trial, node);
      const auto nested = std::ranges::find(inner.nodes, Op::kRepeat, &Node::op);
      last = nested == inner.nodes.end() ? schedule_loop(trial, node, target_)
                                         : schedule_loop(inner, *nested, target_);
      if (!last->obstacle.empty() || last->steps_per_run > 0) return false;
    }
    // The plan depends on the count. It would anyway if the loop fills a tensor.
    return !last->step.kernel.streams.empty();
  }

  // Gives the results of the old loop.
  Ids write(const LoopWriter& writer, const Ids& operands) const {
    const Ids captures(operands.begin() + states_, operands.end());
    Ids early;
    for (const int state : early_) early.push_back(operands[state]);
    const int64_t strips = count_ / strip_;
    Ids totals = strips == 1 ? write_strip(writer, slots_, early, captures, strip_)
                             : write_strips(writer, early, captures, strips);
    if (const int64_t rest = count_ % strip_; rest > 0) {
      const Ids more = write_strip(writer, slots_, early, captures, rest);
      for (size_t i = 0; i < totals.size(); ++i) {
        totals[i] = writer.add(
            {Op::kConcat, stacked(count_, body_[totals_[i]].type), {totals[i], more[i]}, {0}});
      }
    }
    Ids late;
    for (const int state : late_) late.push_back(operands[state]);
    late.push_back(writer.integer(0));
    late = writer.repeat(late_step(), slots_, late, joined(captures, totals), count_);

    Ids results(states_);
    for (size_t i = 0; i < late_.size(); ++i) results[late_[i]] = late[i];
    for (size_t i = 0; i < early_.size(); ++i) results[early_[i]] = early[i];
    return results;
  }

 private:
  [[nodiscard]] NodeId terms_of(NodeId total) const { return body_[total].operands[0]; }
  [[nodiscard]] bool is_total(NodeId id) const { return std::ranges::binary_search(totals_, id); }
  [[nodiscard]] int state_of(const Node& node) const {
    const int number = node.op == Op::kParameter ? ir::parameter_info(node).number : states_;
    return number < states_ ? number : -1;
  }

  bool find_totals() {
    for (NodeId id = 0; id < body_.size(); ++id) {
      if (ir::kind(body_[id].op) == ir::OpKind::kReduction &&
          ir::reduced_length(body_, body_[id]) >= kLeastSplitLength) {
        totals_.push_back(id);
      }
    }
    return !totals_.empty();
  }

  // The parts of the state that `roots` need, in this step or through earlier ones, and whether
  // they need a total. What only the totals need is left out.
  [[nodiscard]] std::pair<std::vector<bool>, bool> needs_of(Ids roots) const {
    std::vector<bool> states(states_);
    std::vector<bool> reached(body_.size());
    bool needs_total = false;
    while (!roots.empty()) {
      const NodeId id = roots.back();
      roots.pop_back();
      if (reached[id]) continue;
      reached[id] = true;
      if (is_total(id)) {
        needs_total = true;
      } else if (const int state = state_of(body_[id]); state >= 0) {
        states[state] = true;
        roots.push_back(body_.outputs[state]);
      } else {
        roots.insert(roots.end(), body_[id].operands.begin(), body_[id].operands.end());
      }
    }
    return {std::move(states), needs_total};
  }

  // Early state that the late state reads, such as a counter, is computed by both loops.
  bool divide_state() {
    Ids terms;
    for (const NodeId total : totals_) terms.push_back(terms_of(total));
    if (needs_of(terms).second) return false;
    Ids late_outputs;
    for (int state = 0; state < states_; ++state) {
      const NodeId next = body_.outputs[state];
      needs_of({next}).second ? late_outputs.push_back(next) : early_.push_back(state);
    }
    const std::vector<bool> is_needed = needs_of(late_outputs).first;
    int64_t repeated = 0;
    for (int state = 0; state < states_; ++state) {
      const bool is_early = std::ranges::binary_search(early_, state);
      if (!is_early || is_needed[state]) late_.push_back(state);
      if (is_early && is_needed[state]) repeated += types_[state].size();
    }
    return !late_outputs.empty() && repeated <= target_.tuning->loops.max_state_words;
  }

  // A strip that divides the count leaves no rest, which would be a kernel of its own.
  bool choose_strip() {
    const int64_t room = target_.tuning->loops.cached_bytes / 2;
    int64_t bytes = 0;
    int64_t total_bytes = 0;
    for (const NodeId total : totals_) {
      bytes += body_[terms_of(total)].type.bytes();
      total_bytes += body_[total].type.bytes();
    }
    strip_ = std::min(count_, room / bytes);
    if (strip_ < kLeastStripSteps || count_ > room / total_bytes) return false;
    for (int64_t steps = strip_; 2 * steps > strip_ && steps >= kLeastStripSteps; --steps) {
      if (count_ % steps != 0) continue;
      strip_ = steps;
      break;
    }
    return true;
  }

  [[nodiscard]] Graph empty_body() const {
    return {.scalars = body_.scalars, .lines = body_.lines, .sources = body_.sources};
  }
  [[nodiscard]] NodeId origin() const { return body_[totals_[0]].origin; }
  [[nodiscard]] int capture_count() const { return static_cast<int>(types_.size()) - states_; }
  [[nodiscard]] ir::FunctionHandle function_of(const Graph& body) const {
    return ir::make_function(function_.name, remove_dead_nodes(body));
  }

  // Copies the step, whose state is `states` and then `added` more, and gives each node's copy.
  // `totals` stand for the reductions, if there are any.
  Ids copy_step(Graph& step, const std::vector<int>& states, int added, const Ids& totals) const {
    Ids copies;
    for (NodeId id = 0; id < body_.size(); ++id) {
      Node node = body_[id];
      for (NodeId& operand : node.operands) operand = copies[operand];
      if (node.op == Op::kParameter) {
        int64_t& number = node.attributes[0];
        number = number < states_ ? std::ranges::find(states, number) - states.begin()
                                  : number - states_ + std::ssize(states) + added;
      }
      const auto total = std::ranges::find(totals_, id) - totals_.begin();
      copies.push_back(total < std::ssize(totals) ? totals[total] : step.add(std::move(node)));
    }
    for (const int state : states) step.outputs.push_back(copies[body_.outputs[state]]);
    return copies;
  }

  // Its state is the early one, a counter, and the terms of each total.
  [[nodiscard]] ir::FunctionHandle early_step(int64_t steps) const {
    Graph step = empty_body();
    const LoopWriter writer{step, origin()};
    const Ids copies = copy_step(step, early_, 1 + static_cast<int>(totals_.size()), {});
    int number = static_cast<int>(early_.size());
    const NodeId counter = writer.parameter({ir::DType::kI64}, number++);
    step.outputs.push_back(writer.successor(counter));
    for (const NodeId total : totals_) {
      const NodeId terms = writer.parameter(stacked(steps, body_[terms_of(total)].type), number++);
      step.outputs.push_back(writer.at(terms, counter, copies[terms_of(total)]));
    }
    return function_of(step);
  }

  // Its state is the late one and a counter. The totals of all the steps follow the captures.
  [[nodiscard]] ir::FunctionHandle late_step() const {
    Graph step = empty_body();
    const LoopWriter writer{step, origin()};
    int number = static_cast<int>(late_.size());
    const NodeId counter = writer.parameter({ir::DType::kI64}, number++);
    number += capture_count();
    Ids totals;
    for (const NodeId total : totals_) {
      const NodeId all = writer.parameter(stacked(count_, body_[total].type), number++);
      totals.push_back(writer.at(all, counter));
    }
    copy_step(step, late_, 1, totals);
    step.outputs.push_back(writer.successor(counter));
    return function_of(step);
  }

  // Both advance `early`, and give the totals of their steps.
  Ids write_strip(const LoopWriter& writer, const ir::Dims& slots, Ids& early, const Ids& captures,
                  int64_t steps) const {
    Ids state = joined(early, {writer.integer(0)});
    for (const NodeId total : totals_)
      state.push_back(writer.add({Op::kUndefined, stacked(steps, body_[terms_of(total)].type)}));
    state = writer.repeat(early_step(steps), slots, state, captures, steps);
    std::copy_n(state.begin(), early.size(), early.begin());
    Ids totals;
    for (const NodeId total : totals_) {
      Node node = body_[total];
      node.type = stacked(steps, node.type);
      node.operands = {state[early.size() + 1 + totals.size()]};
      for (int64_t& axis : node.attributes) ++axis;
      totals.push_back(writer.add(std::move(node)));
    }
    return totals;
  }

  Ids write_strips(const LoopWriter& outer, Ids& early, const Ids& captures, int64_t strips) const {
    Ids state = joined(early, {outer.integer(0)});
    for (const NodeId total : totals_) {
      state.push_back(
          outer.add({Op::kUndefined, stacked(strips, stacked(strip_, body_[total].type))}));
    }
    Graph body = empty_body();
    const LoopWriter writer{body, origin()};
    Ids given;
    for (const NodeId id : joined(state, captures))
      given.push_back(writer.parameter(outer.graph[id].type, static_cast<int>(given.size())));
    ir::Dims slots(slots_.size());
    std::iota(slots.begin(), slots.end(), 0);
    Ids next(given.begin(), given.begin() + std::ssize(early));
    const NodeId counter = given[early.size()];
    const Ids own =
        write_strip(writer, slots, next, {given.begin() + std::ssize(state), given.end()}, strip_);
    next.push_back(writer.successor(counter));
    for (const NodeId total : own) next.push_back(writer.at(given[next.size()], counter, total));
    body.outputs = std::move(next);

    state = outer.repeat(function_of(body), slots_, state, captures, strips);
    std::copy_n(state.begin(), early.size(), early.begin());
    Ids totals;
    for (const NodeId total : totals_) {
      totals.push_back(outer.add({Op::kReshape,
                                  stacked(strips * strip_, body_[total].type),
                                  {state[early.size() + 1 + totals.size()]}}));
    }
    return totals;
  }

  const ir::Target& target_;
  const ir::Function& function_;
  Graph body_;
  ir::Dims slots_;
  int states_;
  int64_t count_;
  std::vector<ir::Type> types_;  // by parameter
  Ids totals_;                   // the reductions that leave the loop
  std::vector<int> early_;
  std::vector<int> late_;
  int64_t strip_ = 0;  // steps
};

// The steps of a rolled loop read advancing slots, which a strip would start afresh.
bool may_split(const Graph& graph, const Node& loop, const ir::Target& target) {
  return loop.op == Op::kRepeat && !ir::is_branch(graph, loop) &&
         ir::has_known_count(graph, loop) && !ir::callee(graph, loop).is_rolled &&
         schedule_loop(graph, loop, target).obstacle == kNoRows;
}

}  // namespace

Graph split_off_reductions(Graph graph, const ir::Target& target) {
  absl::flat_hash_map<NodeId, Fission> fissions;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!may_split(graph, graph[id], target)) continue;
    Fission fission(graph, graph[id], target);
    if (fission.is_possible(graph, graph[id])) fissions.emplace(id, std::move(fission));
  }
  if (fissions.empty()) return graph;

  Graph result = graph;
  result.nodes.clear();
  std::vector<Ids> values(graph.size());  // several for a loop that is split
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (node.op == Op::kResult && fissions.contains(node.operands[0])) {
      values[id] = {values[node.operands[0]][ir::result_index(node)]};
      continue;
    }
    for (NodeId& operand : node.operands) operand = values[operand][0];
    const auto fission = fissions.find(id);
    if (fission == fissions.end()) {
      values[id] = {result.add(std::move(node))};
      continue;
    }
    if (const Node& count = result[ir::count_operand(node)]; count.op == Op::kScalar) {
      const auto slot = static_cast<int>(ir::scalar_slot(count));
      result.guards.push_back({.slot = slot, .bits = result.scalars[slot]});
    }
    values[id] = fission->second.write({result, node.origin},
                                       {node.operands.begin(), node.operands.end() - 1});
  }
  for (NodeId& output : result.outputs) output = values[output][0];
  return trim_loops(remove_dead_nodes(result));
}

}  // namespace braze::passes
