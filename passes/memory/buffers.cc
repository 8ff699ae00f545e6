#include "passes/memory/buffers.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "ir/accesses.h"
#include "ir/attributes.h"
#include "ir/library/descriptor.h"
#include "ir/loop_plan.h"
#include "ir/views.h"
#include "passes/memory/own_window.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Op;
using ir::Step;

// A temporary that waits for its next value keeps its range from values of other sizes.
constexpr int kLongestWait = 16;

// Hands out ranges of one buffer, best fit first.
class Arena {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [length, offset] = *fit;
      remove(offset);
      if (length > bytes) insert(offset + bytes, length - bytes);
      return offset;
    }
    int64_t offset = size_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == size_) {
      offset = by_offset_.rbegin()->first;
      remove(offset);
    }
    size_ = offset + bytes;
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    auto before = by_offset_.lower_bound(offset);
    if (before != by_offset_.begin() &&
        std::prev(before)->first + std::prev(before)->second == offset) {
      offset = std::prev(before)->first;
      bytes += remove(offset);
    }
    insert(offset, bytes);
  }

  [[nodiscard]] int64_t size() const { return size_; }

 private:
  void insert(int64_t offset, int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_offset_;  // the free ranges
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

// Memory that one value holds, or several in turn.
struct Storage {
  int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;
  int parameter = -1;
  bool writable = true;
  bool is_output = false;
  bool is_spare = false;
  ir::Place place;
};

class BufferPlanner {
 public:
  explicit BufferPlanner(ir::Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        storage_of_(graph_.size(), -1),
        last_use_(graph_.size(), -1),
        is_output_(graph_.size()),
        whole_(graph_.size(), ir::kNoNode),
        ending_(plan.steps.size() + 1) {}

  void run() {
    find_lifetimes();
    std::vector<Step> steps;
    std::vector<int> scratch;  // by new step
    for (step_ = 0; step_ < std::ssize(plan_.steps); ++step_) {
      Step& step = plan_.steps[step_];
      for (const auto [from, to] : assign_outputs(step)) {
        steps.push_back({.kind = Step::Kind::kCopy, .inputs = {from}, .outputs = {to}});
        scratch.push_back(-1);
      }
      collect_spares();
      if (step.kind == Step::Kind::kKernel && step.launches.empty()) continue;
      scratch.push_back(step.scratch_bytes > 0 ? add_storage(step.scratch_bytes) : -1);
      steps.push_back(std::move(step));
    }
    place_storage();
    plan_.steps = std::move(steps);
    for (size_t i = 0; i < scratch.size(); ++i) {
      if (scratch[i] >= 0) plan_.steps[i].scratch = storage_[scratch[i]].place;
    }
    plan_.places.assign(graph_.size(), {});
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (storage_of_[id] >= 0) {
        plan_.places[id] = storage_[storage_of_[id]].place;
      } else if (graph_[id].op == Op::kReshape) {
        plan_.places[id] = plan_.places[graph_[id].operands[0]];
      }
    }
    for (const ir::Inlay& inlay : plan_.inlays) plan_.places[inlay.value].offset += inlay.offset;
  }

 private:
  void find_lifetimes() {
    for (const ir::Inlay& inlay : plan_.inlays) whole_[inlay.value] = inlay.whole;
    for (const NodeId output : graph_.outputs)
      is_output_[ir::behind_reshapes(graph_, output)] = true;
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      for (const NodeId input : plan_.steps[step].inputs) last_use_[input] = step;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const ir::Node& node = graph_[id];
      if (node.op == Op::kAssemble) {
        for (const NodeId piece : node.operands) whole_[piece] = id;
      } else if (node.op == Op::kParameter && node.type.size() > 0) {
        const ir::ParameterInfo info = ir::parameter_info(node);
        hold(id, add_storage(node.type.bytes()));
        storage_.back().parameter = info.number;
        storage_.back().writable = info.donated && info.alignment == ir::kMaxAlignment;
      }
    }
  }

  int add_storage(int64_t bytes) {
    storage_.push_back({.bytes = bytes, .first_step = step_, .last_step = step_});
    return static_cast<int>(storage_.size()) - 1;
  }

  void hold(NodeId id, int index) {
    storage_of_[id] = index;
    storage_[index].last_step = std::max(storage_[index].last_step, last_use_[id]);
    storage_[index].is_output = is_output_[id];
    ending_[storage_[index].last_step].push_back(index);
  }

  void collect_spares() {
    for (const int index : ending_[step_]) {
      Storage& storage = storage_[index];
      if (storage.last_step != step_ || storage.is_output || !storage.writable) continue;
      if (!std::exchange(storage.is_spare, true)) spares_[storage.bytes].push_back(index);
    }
  }

  // That of a dead value of the same size if there is one, so that a loop's steps take turns in two
  // buffers, one of which is its input's and one its output's.
  int storage_for(NodeId id) {
    const int64_t bytes = graph_[id].type.bytes();
    std::vector<int>& spares = spares_[bytes];
    if (spares.empty()) return add_storage(bytes);
    const int index = spares.back();
    Storage& spare = storage_[index];
    if (spare.parameter < 0 && !is_output_[id] && step_ - spare.last_step > kLongestWait) {
      return add_storage(bytes);
    }
    spares.pop_back();
    spare.is_spare = false;
    spare.last_step = step_;
    return index;
  }

  [[nodiscard]] NodeId base_of(NodeId id) const {
    return ir::behind_reshapes(graph_, graph_[id].operands[0]);
  }

  // Gives `output` the buffer of `input` if that dies here and has no other reader in this step.
  bool overwrite(NodeId output, NodeId input) {
    if (storage_of_[output] >= 0 || storage_of_[input] < 0 || last_use_[input] != step_ ||
        is_output_[input] || !storage_[storage_of_[input]].writable || readers_[input] != 1 ||
        graph_[input].type.bytes() != graph_[output].type.bytes()) {
      return false;
    }
    readers_[input] = 0;
    hold(output, storage_of_[input]);
    return true;
  }

  // The read and the write of a change in place then count as one use of its base.
  [[nodiscard]] bool changes_what_it_reads(const ir::Group& group, NodeId update) const {
    const auto is_input = [&](NodeId id) { return std::ranges::binary_search(group.inputs, id); };
    return is_input(base_of(update)) && reads_only_own_window(graph_, update, is_input);
  }

  struct Copy {
    NodeId from;
    NodeId to;
  };

  // Returns the outputs that have to start as a copy of an input.
  std::vector<Copy> assign_outputs(const Step& step) {
    readers_.clear();
    std::vector<Copy> copied;
    // A spare thread may read an element that is being overwritten, and take it for a bad index.
    const bool can_fault = std::ranges::any_of(
        step.nodes, [&](NodeId id) { return std::ranges::binary_search(plan_.checks, id); });
    for (const ir::Part& part : step.parts) {
      for (const NodeId input : part.group.inputs) ++readers_[input];
      for (const ir::Member& member : part.group.members) {
        if (member.writes_in_place && !changes_what_it_reads(part.group, member.node))
          ++readers_[base_of(member.node)];
      }
    }
    for (const ir::Part& part : step.parts) {
      for (const ir::Member& member : part.group.members) {
        if (member.writes_in_place && !overwrite(member.node, base_of(member.node)))
          copied.push_back({base_of(member.node), member.node});
      }
      if (!can_fault) overwrite_pointwise_inputs(part.group);
    }
    if (kind(graph_[step.nodes[0]].op) == ir::OpKind::kLibrary) overwrite_library_operands(step);
    if (ir::is_loop(graph_[step.nodes[0]].op)) copied = start_state(step.nodes[0]);

    for (const NodeId output : step.outputs) {
      const NodeId owner = whole_[output] == ir::kNoNode ? output : whole_[output];
      if (storage_of_[owner] < 0) hold(owner, storage_for(owner));
      storage_of_[output] = storage_of_[owner];
    }
    return copied;
  }

  // An input that is read only at the element being written can share its buffer with an output.
  void overwrite_pointwise_inputs(const ir::Group& group) {
    for (const ir::Member& member : group.members) {
      const ir::Node& node = graph_[member.node];
      if (!member.stored || member.writes_in_place || whole_[member.node] != ir::kNoNode ||
          ir::is_row_valued(graph_, member)) {
        continue;
      }
      for (const NodeId input : group.pointwise_inputs) {
        if (byte_size(graph_[input].type.dtype) == byte_size(node.type.dtype)) {
          overwrite(member.node, input);
        }
      }
    }
  }

  void overwrite_library_operands(const Step& step) {
    for (const NodeId id : step.nodes) {
      for (const NodeId operand : graph_[id].operands)
        ++readers_[ir::behind_reshapes(graph_, operand)];
    }
    for (const NodeId id : step.nodes) {
      const auto overwritable = ir::descriptor(graph_[id].op).overwritable_operand;
      const int operand = overwritable == nullptr ? -1 : overwritable(graph_[id]);
      if (operand >= 0) overwrite(id, ir::behind_reshapes(graph_, graph_[id].operands[operand]));
    }
  }

  std::vector<Copy> start_state(NodeId loop) {
    std::vector<Copy> copied;
    for (const auto [state, may_overwrite] : ir::loop_of(plan_, loop).starts) {
      const Copy copy{ir::behind_reshapes(graph_, graph_[loop].operands[state]),
                      ir::result_node(graph_, loop, state)};
      if (!may_overwrite || !overwrite(copy.to, copy.from)) copied.push_back(copy);
    }
    return copied;
  }

  void place_storage() {
    std::vector<Storage*> temporaries;  // by first step
    for (Storage& storage : storage_) {
      if (storage.parameter < 0 && !storage.is_output) {
        temporaries.push_back(&storage);
        continue;
      }
      storage.place.buffer = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back({storage.bytes, storage.parameter});
    }
    if (temporaries.empty()) return;

    // There is one, unless it would be larger than the device's largest buffer.
    std::vector<Arena> arenas(1);
    const auto first_arena = static_cast<int>(plan_.buffers.size());
    std::multimap<int, Storage*> live;  // by last step
    for (Storage* storage : temporaries) {
      for (; !live.empty() && live.begin()->first < storage->first_step; live.erase(live.begin())) {
        const Storage& dead = *live.begin()->second;
        arenas[dead.place.buffer - first_arena].give_back(dead.place.offset, dead.bytes);
      }
      storage->bytes = ir::round_up(storage->bytes, ir::kPlaceAlignment);
      const auto has_room = [&](const Arena& arena) {
        if (arena.size() <= plan_.target.max_buffer_bytes - storage->bytes) return true;
        Arena tried = arena;
        tried.take(storage->bytes);
        return tried.size() <= std::max(plan_.target.max_buffer_bytes, storage->bytes);
      };
      const auto number = std::ranges::find_if(arenas, has_room) - arenas.begin();
      if (number == std::ssize(arenas)) arenas.emplace_back();
      storage->place = {first_arena + static_cast<int>(number),
                        arenas[number].take(storage->bytes)};
      live.emplace(storage->last_step, storage);
    }
    for (const Arena& arena : arenas) plan_.buffers.push_back({.bytes = arena.size()});
  }

  ir::Plan& plan_;
  const ir::Graph& graph_;
  std::vector<Storage> storage_;
  std::vector<int> storage_of_;
  std::vector<int> last_use_;
  std::vector<bool> is_output_;
  std::vector<NodeId> whole_;             // the kAssemble of each piece and inlay
  std::vector<std::vector<int>> ending_;  // by step: storage that may be dead after it
  absl::flat_hash_map<int64_t, std::vector<int>> spares_;  // by size, the latest last
  int step_ = 0;
  absl::flat_hash_map<NodeId, int> readers_;  // in the current step
};

}  // namespace

void plan_buffers(ir::Plan& plan) { BufferPlanner(plan).run(); }

}  // namespace braze::passes
