#include "frontend/trace/auto_eval.h"

#include <functional>
#include "absl/functional/function_ref.h"
#include "frontend/device/devices.h"
#include "frontend/trace/cuts.h"
#include "frontend/trace/deferred.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/trace_scope.h"

namespace braze::frontend {
namespace {

using Visit = Walk::Visit;

constexpr int64_t kMaxPinnedBytes = int64_t{128} << 20;
constexpr int64_t kPinnedSharesOfLimit = 16;
// An expression whose two inputs were dropped is not yet a loop, and should still fuse. Under a
// memory limit, fitting comes first.
constexpr double kMinFreedPerStored = 3;

double pinned_allowance(int64_t memory_limit) {
  return static_cast<double>(
      std::clamp<int64_t>(memory_limit / kPinnedSharesOfLimit, 1, kMaxPinnedBytes));
}

// All of this thread's pending work on one device. It holds the lock.
class Survey {
 public:
  explicit Survey(Device device, Node* also = nullptr) {
    std::vector<Node*> roots;
    if (also != nullptr) roots.push_back(also);
    for (Node* node : pending_operations()) {
      if (node->device == device) roots.push_back(node);
    }
    walk_.survey(roots);
  }

  absl::Span<Visit> visits() { return walk_.visits(); }
  int last() { return static_cast<int>(visits().size()) - 1; }
  template <class Predicate>
  void choose(Predicate is_wanted) {
    for (Visit& visit : visits()) visit.is_chosen |= std::invoke(is_wanted, visit);
  }
  // A tensor that the program holds does not connect its readers. Says whether some operation is
  // left out.
  bool choose_upstream() {
    bool leaves_some = false;
    for (int id = last(); id >= 0; --id) {
      const Visit& visit = visits()[id];
      leaves_some |= !visit.is_chosen && !visit.node->operands.empty();
      if (!visit.is_chosen) continue;
      for (const Node* operand : absl::MakeConstSpan(visit.node->operands)) {
        Visit& source = walk_.visit(operand);
        source.is_chosen |= !operand->operands.empty() || source.is_pinned();
      }
    }
    return leaves_some;
  }
  void choose_downstream() {
    for (Visit& visit : visits()) {
      for (const Node* operand : absl::MakeConstSpan(visit.node->operands))
        visit.is_chosen |= walk_.visit(operand).is_chosen;
    }
  }
  // The application may have changed or freed that memory, and never mean to evaluate these.
  void spare_readers_of_borrowed_memory(Walk::Borrowed which = Walk::Borrowed::kAny) {
    const std::vector<bool> reads = walk_.readers_of_borrowed_memory(which);
    for (int id = 0; id <= last(); ++id) visits()[id].is_chosen &= !reads[id];
  }

  Cuts cuts(Cuts::Goal goal) { return {walk_, goal}; }

  // Sets each Node::depth to what it will be once the outputs are stored.
  void measure_depths() {
    for (const Visit& visit : visits()) {
      if (visit.node->operands.empty()) continue;
      int32_t depth = 0;
      for (const Node* operand : visit.node->operands) {
        depth =
            std::max(depth, operand->depth.load(std::memory_order_relaxed) + visit.node->length());
      }
      visit.node->depth.store(visit.output ? 0 : depth, std::memory_order_relaxed);
    }
  }

 private:
  TraceLock lock_;
  Walk walk_;
};

// The best cut of the later half, which starts at `half`. A step may be longer than that half, so
// an earlier cut wins if it holds much less, and less than the last cut did: that is the step's
// end.
int cut_between_steps(const Cuts& cuts, int half, int last) {
  constexpr double kMuchLess = 0.75;
  const int late = cuts.best(half, last);
  const int early = cuts.best(0, half - 1);
  if (late < 0 || early < 0) return std::max(late, early);
  const auto held_at = [&](int cut) { return cuts.freed(last) - cuts.gain(cut); };
  return cuts.gain(early) > 0 && held_at(early) < kMuchLess * held_at(late) ? early : late;
}

// The state of the loop that `deepest` belongs to, with all its variables, at the end of a step.
Tensors cut_deep_work(Node& deepest) {
  Survey survey(deepest.device, &deepest);
  survey.measure_depths();
  if (deepest.depth.load(std::memory_order_relaxed) <= kFlushDepth) return {};
  survey.visits()[deepest.position].is_chosen = true;
  if (survey.choose_upstream()) {
    survey.choose_downstream();
    survey.spare_readers_of_borrowed_memory(Walk::Borrowed::kAbandoned);
    survey.visits()[deepest.position].is_chosen = true;
    survey.choose_upstream();
  }
  int half = 0;
  while (!survey.visits()[half].is_chosen ||
         survey.visits()[half].node->depth.load(std::memory_order_relaxed) < kFlushDepth / 2) {
    ++half;
  }
  Cuts cuts = survey.cuts(Cuts::Goal::kLessDepth);
  Tensors state = cuts.take(cut_between_steps(cuts, half, deepest.position));
  survey.measure_depths();
  return state;
}

Tensors cut_many_operations(Device device) {
  Survey survey(device);
  survey.choose([](const Visit& visit) { return !visit.node->operands.empty(); });
  survey.spare_readers_of_borrowed_memory();
  size_t operations = 0;
  int half = 0;
  int last = 0;
  const size_t enough = kMaxPendingOperations + this_thread().work.left_pending;
  for (; last < survey.last() && operations < enough; ++last) {
    operations += survey.visits()[last].node->operands.empty() ? 0 : 1;
    if (operations <= enough - kMaxPendingOperations / 2) half = last;
  }
  if (operations < kMaxPendingOperations / 2) return {};
  Cuts cuts = survey.cuts(Cuts::Goal::kFewerOperations);
  return cuts.take(cut_between_steps(cuts, half, last));
}

// `is_enough` is given the bytes that the best cut frees, and those that it stores.
Tensors cut_pinning_work(Device device, absl::FunctionRef<bool(double, double)> is_enough,
                         double& pinned, Node* newest = nullptr) {
  if (newest != nullptr && newest->device != device) newest = nullptr;
  Survey survey(device, newest);
  for (const Visit& visit : survey.visits()) {
    if (visit.is_pinned()) pinned += static_cast<double>(visit.node->bytes());
  }
  if (!is_enough(pinned, 0)) return {};
  survey.choose(&Visit::is_pinned);
  survey.choose_downstream();
  survey.spare_readers_of_borrowed_memory(Walk::Borrowed::kAbandoned);
  // What the program is still building on is meant to be evaluated.
  if (newest != nullptr) {
    survey.visits()[newest->position].is_chosen = true;
    survey.choose_upstream();
  }
  Cuts cuts = survey.cuts(Cuts::Goal::kLessPinned);
  const int cut = cuts.best(0, survey.last());
  if (cut < 0 || !is_enough(cuts.freed(cut), cuts.stored(cut))) return {};
  pinned -= cuts.freed(cut);
  return cuts.take(cut);
}

// Work that is newer than the last evaluation may be a temporary that is never read.
Tensors cut_old_states(Device device, uint64_t clock) {
  Survey survey(device);
  survey.choose([](const Visit& visit) { return visit.is_pinned() && visit.node->outlived; });
  survey.choose_downstream();
  survey.spare_readers_of_borrowed_memory();
  int last = survey.last();
  while (last >= 0 && (survey.visits()[last].node->operands.empty() ||
                       survey.visits()[last].node->order > clock)) {
    --last;
  }
  Cuts cuts = survey.cuts(Cuts::Goal::kLessPinned);
  const int cut = cuts.best(0, last);
  return cut >= 0 && cuts.gain(cut) > 0 ? cuts.take(cut) : Tensors();
}

// Nobody has asked for these, so an error waits until someone does.
bool try_to_store(const Tensors& values) {
  return !values.empty() && evaluate_in_parts(values).ok();
}

void limit_pinned_memory(absl::Span<const Device> devices, Node* newest = nullptr) {
  PendingWork& work = this_thread().work;
  work.pinned = work.dropped = 0;
  for (const Device device : devices) {
    const int64_t limit = open(device).memory_limit();
    const double allowance = pinned_allowance(limit);
    const auto is_enough = [&](double freed, double stored) {
      return limit == runtime::Allocator::kNoLimit
                 ? freed >= allowance && freed >= kMinFreedPerStored * stored
                 : freed - stored >= allowance;
    };
    double pinned = 0;
    try_to_store(cut_pinning_work(device, is_enough, pinned, newest));
    work.pinned += static_cast<float>(pinned / allowance);
  }
}

struct Census {
  absl::InlinedVector<Device, 2> devices;
  size_t operations = 0;
};

Census take_census() {
  const TraceLock lock;
  Census census;
  for (const Node* node : pending_operations()) {
    ++census.operations;
    if (std::ranges::count(census.devices, node->device) == 0)
      census.devices.push_back(node->device);
  }
  return census;
}

}  // namespace

float share_of(const Node& node, int64_t memory_limit) {
  return static_cast<float>(static_cast<double>(node.bytes()) / pinned_allowance(memory_limit));
}

void flush_after(Node& newest) {
  if (newest.depth.load(std::memory_order_relaxed) > kFlushDepth) {
    const Tensors state = cut_deep_work(newest);
    if (!state.empty()) check(evaluate_in_parts(state));
  }
  PendingWork& work = this_thread().work;
  // What a traced function has captured so far should stay as it was written.
  if (!work.needs_survey || TraceScope::is_any_open()) return;
  const Census census = take_census();
  if (census.operations >= kMaxPendingOperations + 2 * work.left_pending) {
    size_t left = census.operations;
    for (const Device device : census.devices) {
      while (left >= kMaxPendingOperations + work.left_pending &&
             try_to_store(cut_many_operations(device))) {
        left = take_census().operations;
      }
    }
    if (left >= kMaxPendingOperations + work.left_pending) work.left_pending = left;
  }
  if (work.pinned + work.dropped >= 1) limit_pinned_memory(census.devices, &newest);
  work.needs_survey = false;
}

Tensors take_old_states(Device device) {
  PendingWork& work = this_thread().work;
  if (!should_flush_before_allocating() || TraceScope::is_any_open() ||
      work.outlived < kMaxOutlivedBytes ||
      open(device).memory_limit() != runtime::Allocator::kNoLimit) {
    return {};
  }
  Tensors states = cut_old_states(device, work.outlived_at);
  // Small states have piled up over several steps, so a plan of their own is rare, and frees them
  // first.
  const auto is_large = [](const Tensor& state) {
    return static_cast<double>(node_of(state).bytes()) >= kMaxOutlivedBytes;
  };
  if (std::ranges::none_of(states, is_large)) return {};
  work.outlived = 0;
  return states;
}

void flush_before_allocating(Device device) {
  PendingWork& work = this_thread().work;
  if (!should_flush_before_allocating() || TraceScope::is_any_open()) return;
  if (work.outlived >= kMaxOutlivedBytes) {
    work.outlived = 0;
    try_to_store(cut_old_states(device, work.outlived_at));
  }
  if (work.has_dropped_more && work.pinned + work.dropped >= 1) {
    limit_pinned_memory(take_census().devices);
    work.has_dropped_more = work.needs_survey = false;
  }
}

void run_while_there_is_room(Device device, int64_t bytes) {
  // An operation's result and two operands, of the widest dtype.
  constexpr int64_t kMostBytesPerElement = 24;
  runtime::Device& home = open(device);
  if (home.memory_limit() == runtime::Allocator::kNoLimit || TraceScope::is_any_open()) return;
  const int64_t room = home.memory_limit() - home.stats().bytes_in_use;
  if (this_thread().work.largest <= (room - bytes) / kMostBytesPerElement) return;
  const auto squeezed = [&] {
    Survey survey(device);
    this_thread().work.largest = 0;
    for (const Node* node : pending_operations())
      this_thread().work.largest = std::max(this_thread().work.largest, node->size);
    survey.choose([&](const Visit& visit) {
      const auto bytes_of = [](const Node* node) {
        return ir::is_read_in_place(node->op) ? 0 : node->bytes();
      };
      auto needed = static_cast<double>(bytes_of(visit.node));
      for (const Node* operand : visit.node->operands) {
        while (ir::is_read_in_place(operand->op) && !operand->operands.empty())
          operand = operand->operands[0];
        needed += static_cast<double>(bytes_of(operand));
      }
      return needed > static_cast<double>(std::max<int64_t>(room - bytes, 0)) &&
             bytes_of(visit.node) <= room;
    });
    survey.choose_downstream();
    survey.spare_readers_of_borrowed_memory();
    return survey.cuts(Cuts::Goal::kSmallerPlan).take(survey.last());
  };
  try_to_store(squeezed());
}

bool release_pinned_memory(Device device) {
  make_deferred_values();
  double pinned = 0;
  return try_to_store(cut_pinning_work(device, std::greater<>(), pinned));
}

void release_readers(Device device, absl::Span<const Node* const> stored) {
  const auto readers = [&] {
    Survey survey(device);
    survey.choose([&](const Visit& visit) {
      return stored.empty() ? visit.is_pinned() : std::ranges::count(stored, visit.node) > 0;
    });
    survey.choose_downstream();
    survey.spare_readers_of_borrowed_memory();
    return survey.cuts(Cuts::Goal::kLessPinned).take(survey.last());
  };
  try_to_store(readers());
}

}  // namespace braze::frontend
