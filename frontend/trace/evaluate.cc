#include "frontend/trace/evaluate.h"

#include <algorithm>
#include <memory>

#include <optional>
#include "frontend/device/devices.h"
#include "frontend/device/host_memory.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/cuts.h"
#include "frontend/trace/linear_trace.h"
#include "ir/library/descriptor.h"
#include "runtime/execute/run.h"

namespace braze::frontend {
namespace {

using Outputs = LinearTrace::Outputs;

// One run of a plan. The trace is locked only before and after the run, so another thread may store
// some of the same nodes meanwhile. The first to finish wins.
class Evaluation {
 public:
  // One that `may_yield` does not start if other pending work should run first.
  Evaluation(absl::Span<const Tensor> tensors, Outputs choice, bool may_yield = false)
      : work_(spare.exchange(nullptr)) {
    check_host_memory();
    if (work_ == nullptr) work_ = std::make_unique<Workspace>();
    LinearTrace& linear = work_->linear;
    TraceLock lock;
    linear.linearize(tensors, choice, lock);
    yields_ = may_yield && !linear.outputs.empty() &&
              (!linear.copied.empty() || should_flush_before_allocating());
    if (yields_) {
      linear.claims.clear();
      return;
    }
    if (choice == Outputs::kPendingAndReused) linear.reuse.commit(linear.walk);
    if (!linear.claims.empty()) claiming_.emplace();
    for (Node* node : linear.claims) node->claimed = true;
    for (Node* node : linear.outliving) note_outliving(*node);
  }
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;

  ~Evaluation() {
    if (!work_->linear.claims.empty()) {
      const TraceLock lock;
      end_claims();
    }
    work_->values.resize(0);  // unlike clear(), this keeps its memory
    for (Node* operand : work_->dropped) release(*operand, Node::kUse);
    work_->dropped.clear();
    work_->linear.clear();
    if (work_->linear.key_capacity() <= kMaxSpareKeyWords)
      work_.reset(spare.exchange(work_.release()));
  }

  [[nodiscard]] bool yields() const { return yields_; }
  [[nodiscard]] const LinearTrace& linear() const { return work_->linear; }

  absl::Status run(runtime::Device& device) {
    if (work_->linear.outputs.empty()) return absl::OkStatus();
    absl::Status status =
        or_exhausted([&] { return runtime::run(device, work_->linear.request(), work_->values); });
    if (status.ok()) store_outputs(device.memory_limit());
    return status;
  }

 private:
  struct Workspace {
    LinearTrace linear;
    runtime::Values values;
    std::vector<Node*> dropped;
  };

  // The last evaluation's vectors, which spare the next its allocations.
  static inline constinit std::atomic<Workspace*> spare = nullptr;
  static constexpr size_t kMaxSpareKeyWords = size_t{1} << 17;

  static void note_outliving(Node& node) {
    if (std::exchange(node.outlived, true)) return;
    this_thread().work.outlived += static_cast<double>(node.bytes());
    this_thread().work.outlived_at = this_thread().work.clock;
  }

  void store_outputs(int64_t memory_limit) {
    auto* next = work_->values.begin();
    const TraceLock lock;
    for (const Tensor& output : work_->linear.outputs) {
      Node& node = *Access::pointer(output);
      runtime::Value& value = *next++;
      if (!node.is_stored())
        store(node, std::move(value), share_of(node, memory_limit), work_->dropped);
    }
    end_claims();
  }

  void end_claims() {
    std::vector<Node*>& claims = work_->linear.claims;
    if (claims.empty()) return;
    for (Node* node : claims) node->claimed = false;
    claims.clear();
    TraceLock::announce_ended_claims();
    claiming_.reset();
  }

  std::unique_ptr<Workspace> work_;
  std::optional<support::ForkGuard> claiming_;  // nobody would end the claims in a child
  bool yields_ = false;
};

// What the first part of the work stores, if the work can be cut and its results can fit at all.
Tensors first_part(runtime::Device& device, absl::Span<const Tensor> tensors) {
  TraceLock lock;
  Walk walk;
  walk.start(tensors, lock);
  for (const Tensor& tensor : tensors) walk.visit(tensor).output = true;
  auto room = static_cast<double>(device.memory_limit() - device.stats().bytes_in_use);
  std::vector<int> operations;
  for (const Walk::Visit& visit : walk.visits()) {
    const auto bytes = static_cast<double>(visit.node->bytes());
    if (visit.is_pinned()) room += bytes;
    if (visit.output && !visit.node->is_stored()) room -= bytes;
    if (!visit.node->operands.empty()) operations.push_back(visit.node->position);
  }
  const size_t count = operations.size();
  if (room < 0 || count < 2) return {};
  for (Walk::Visit& visit : walk.visits()) visit.is_chosen = true;
  Cuts cuts(walk, Cuts::Goal::kSmallerPlan);
  int cut = cuts.best(operations[(count - 2) / 4], operations[(count - 2) * 3 / 4]);
  if (cut < 0) cut = cuts.best(0, operations[count - 2]);
  return cut < 0 ? Tensors() : cuts.take(cut);
}

// A plan takes all its memory at once, and keeps its inputs to its end. So work that does not fit
// is halved, and halved again. At worst each operation runs alone, in program order.
absl::Status evaluate_halves(runtime::Device& device, absl::Span<const Tensor> tensors) {
  std::vector<Tensors> parts = {{tensors.begin(), tensors.end()}};
  while (!parts.empty()) {
    absl::Status status = Evaluation(parts.back(), Outputs::kPending).run(device);
    if (status.ok()) {
      parts.pop_back();
      continue;
    }
    Tensors first =
        absl::IsResourceExhausted(status) ? first_part(device, parts.back()) : Tensors();
    if (first.empty()) return status;
    parts.push_back(std::move(first));
  }
  return absl::OkStatus();
}

void evaluate_on(Device where, absl::Span<const Tensor> tensors) {
  runtime::Device& device = open(where);
  std::optional<Evaluation> evaluation(std::in_place, tensors, Outputs::kPendingAndReused,
                                       /*may_yield=*/true);
  if (evaluation->yields()) [[unlikely]] {
    const std::vector<const Node*> copied = evaluation->linear().copied;
    evaluation.reset();
    if (!copied.empty()) release_readers(where, copied);
    Tensors together = take_old_states(where);
    flush_before_allocating(where);
    if (!together.empty()) {
      together.insert(together.end(), tensors.begin(), tensors.end());
      // Nobody has asked for the old states, so an error of theirs waits until someone does.
      const absl::Status status = Evaluation(together, Outputs::kPendingAndReused).run(device);
      if (status.ok() || absl::IsCancelled(status)) return check(status);
    }
    evaluation.emplace(tensors, Outputs::kPendingAndReused);
  }
  const absl::Status status = evaluation->run(device);
  if (!absl::IsResourceExhausted(status)) return check(status);
  evaluation.reset();
  release_pinned_memory(where);
  // Halves of this work alone would leave other readers to keep each state of a loop alive.
  release_readers(where, {});
  check(evaluate_halves(device, tensors));
}

}  // namespace

void evaluate(absl::Span<const Tensor> tensors) {
  absl::InlinedVector<Device, 2> devices;
  for (const Tensor& tensor : tensors) {
    const Node& node = node_of(tensor);
    if (node.is_tracer()) {
      fail("the values of ", describe(tensor),
           " are unknown: it depends on an input or a random draw of a function "
           "that compile(), grad() or another transform traces, or is computed in the body of a "
           "loop or a branch; return it from that function, and read it afterwards");
    }
    if (std::ranges::count(devices, node.device) == 0) devices.push_back(node.device);
  }
  if (devices.size() == 1) return evaluate_on(devices[0], tensors);
  for (const Device device : devices) {
    Tensors here;
    std::ranges::copy_if(tensors, std::back_inserter(here),
                         [device](const Tensor& tensor) { return tensor.device() == device; });
    evaluate_on(device, here);
  }
}

absl::Status evaluate_in_parts(absl::Span<const Tensor> tensors) {
  runtime::Device& device = open(tensors[0].device());
  const absl::Status status = Evaluation(tensors, Outputs::kPendingAndReused).run(device);
  return absl::IsResourceExhausted(status) ? evaluate_halves(device, tensors) : status;
}

runtime::Value stored(const Tensor& tensor) {
  evaluate({&tensor, 1});
  return node_of(tensor).value;
}

void throw_failure(const runtime::Check& check) {
  // These functions test a condition through an index, and have no other check.
  const std::string_view function = check.line.function;
  if (function == "max" || function == "min" || function == "argmax" || function == "argmin")
    throw Error(error_text(check.line, "there are no elements to reduce: the mask selects none"));
  if (function == "quantile") throw Error(error_text(check.line, "a quantile is not from 0 to 1"));
  if (function.starts_with("sparse::") && check.meaning == ir::kIndexOutOfRange)
    throw Error(error_text(check.line, "a column or an offset is out of range"));
  if (function == "grouped_matmul")
    throw Error(error_text(
        check.line, "an offset is negative, above the number of rows, or below the one before it"));
  throw Error(error_text(check.line, check.meaning));
}

void throw_if_failed(const runtime::Checks& checks) {
  if (const runtime::Check* failure = runtime::first_failure(checks)) throw_failure(*failure);
}

Tensor stored_tensor(runtime::Value value, DType dtype, const Shape& shape, Device device) {
  return stored_tensor(std::move(value), dtype, shape, device, open(device).memory_limit());
}

Tensor stored_tensor(runtime::Value value, DType dtype, const Shape& shape, Device device,
                     int64_t memory_limit) {
  Tensor tensor = new_node(ir::Op::kParameter, dtype, shape, device);
  Node& node = node_of(tensor);
  node.value = std::move(value);
  node.share.store(share_of(node, memory_limit), std::memory_order_relaxed);
  return tensor;
}

}  // namespace braze::frontend

namespace braze {

Tensor Tensor::eval(Location location) const {
  const frontend::Call call("eval", location);
  frontend::evaluate({this, 1});
  return *this;
}

void eval(const Tensors& tensors, Location location) {
  const frontend::Call call("eval", location);
  frontend::evaluate(tensors);
}

}  // namespace braze
