#include "frontend/trace/deferred.h"

#include <algorithm>

#include "frontend/trace/pending.h"
#include "frontend/trace/trace_scope.h"
#include "frontend/trace/walk.h"

namespace braze::frontend {

// It has one of the two. Both need the trace's lock.
struct Deferral {
  RecipeHandle recipe;
  Tensor value;
};

namespace {

// More selections than one expression has.
constexpr uint64_t kDeferredGenerations = 8;

struct ListedDeferral {
  std::weak_ptr<Deferral> deferral;
  const ThreadState* thread;
  uint64_t generation;
};

// Needs the lock. Never destroyed: the destructors of globals may still trace.
std::vector<ListedDeferral>& listed_deferrals() {
  static auto* const listed = new std::vector<ListedDeferral>;
  return *listed;
}

// Two threads may both make it. The first to finish wins.
Tensor deferred_value(Deferral& deferral) {
  RecipeHandle recipe;
  {
    const TraceLock lock;
    if (deferral.recipe == nullptr) return deferral.value;
    recipe = deferral.recipe;
  }
  Tensor made = recipe->make();
  const TraceLock lock;
  if (std::exchange(deferral.recipe, nullptr) != nullptr) deferral.value = std::move(made);
  return deferral.value;
}

// The application may have freed its memory, and a tracer has no values.
bool may_make_unasked(const Deferral& deferral) {
  RecipeHandle recipe;
  {
    const TraceLock lock;
    recipe = deferral.recipe;
  }
  if (recipe == nullptr) return false;
  const Tensor evaluated = recipe->decides_shape();
  if (node_of(evaluated).is_tracer()) return false;
  TraceLock lock;
  Walk walk;
  walk.start({&evaluated, 1}, lock);
  return !walk.readers_of_borrowed_memory().back();
}

void make_values_before(uint64_t generation) {
  // What a traced function has captured so far should stay as it was written.
  if (TraceScope::is_any_open()) return;
  std::vector<ListedDeferral> due;
  {
    const auto is_due = [&](const ListedDeferral& entry) {
      return entry.thread == &this_thread() && entry.generation < generation;
    };
    const TraceLock lock;
    std::ranges::copy_if(listed_deferrals(), std::back_inserter(due), is_due);
    std::erase_if(listed_deferrals(), is_due);
  }
  for (const ListedDeferral& entry : due) {
    const std::shared_ptr<Deferral> deferral = entry.deferral.lock();
    try {
      if (deferral != nullptr && may_make_unasked(*deferral)) deferred_value(*deferral);
    } catch (const Error&) {
      continue;  // nobody has asked for it, so the error waits until someone does
    }
  }
}

Node& used_node(Tensor& tensor) {
  node_of(tensor);
  return *to_operand(tensor, this_thread().work);
}

}  // namespace

Use::Use(Tensor tensor) : node_(used_node(tensor)) {}

Tensor defer(RecipeHandle recipe, DType dtype, Device device) {
  const auto deferral = std::make_shared<Deferral>(Deferral{.recipe = std::move(recipe)});
  Tensor tensor = new_node(ir::Op::kReshape, dtype, {}, device);
  Node& node = node_of(tensor);
  node.callee = std::make_shared<const Callee>(Callee{.deferral = deferral});
  node.is_deferred.store(true, std::memory_order_relaxed);

  const TraceLock lock;
  std::vector<ListedDeferral>& listed = listed_deferrals();
  if (listed.size() == listed.capacity())
    std::erase_if(listed, [](const ListedDeferral& entry) { return entry.deferral.expired(); });
  listed.push_back({deferral, &this_thread(), this_thread().generation});
  return tensor;
}

RecipeHandle recipe_of(const Tensor& tensor) {
  if (!is_deferred(tensor)) return nullptr;
  const TraceLock lock;
  return is_deferred(tensor) ? Access::pointer(tensor)->callee->deferral->recipe : nullptr;
}

// The node joins no pending list, because other threads may be dropping their handles on it without
// the lock. Its operand is listed, and a survey finds that to be held.
void settle(Node& deferred) {
  CalleeHandle callee;
  {
    const TraceLock lock;
    callee = deferred.callee;
  }
  if (callee == nullptr) return;
  Tensor value = deferred_value(*callee->deferral);
  const Node& made = node_of(value);
  PendingWork& work = this_thread().work;

  const TraceLock lock;
  if (deferred.callee == nullptr) return;
  deferred.shape = made.shape;
  deferred.size = made.size;
  if (made.size == 0) {
    deferred.op = ir::Op::kConstant;
    deferred.attributes.push_back(0);
  } else {
    deferred.trace = made.trace;
    deferred.order = work.clock = std::max(work.clock, made.order) + 1;
    deferred.depth.store(made.depth.load(std::memory_order_relaxed), std::memory_order_relaxed);
    deferred.operands.push_back(to_operand(value, work));
  }
  deferred.callee = nullptr;
  deferred.is_deferred.store(false, std::memory_order_release);
}

void start_generation() {
  const uint64_t generation = ++this_thread().generation;
  if (generation > kDeferredGenerations) make_values_before(generation - kDeferredGenerations);
}

void make_deferred_values() { make_values_before(UINT64_MAX); }

}  // namespace braze::frontend
