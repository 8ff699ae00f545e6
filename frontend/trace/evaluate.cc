#include "frontend/trace/evaluate.h"

#include <algorithm>
#include <memory>

#include "frontend/device/devices.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/linear_trace.h"
#include "runtime/execute/run.h"

namespace braze::frontend {
namespace {

void store(Node& node, Stored value, int64_t memory_limit) {
  node.op = ir::Op::kParameter;
  node.buffer = std::move(value.buffer);
  node.checks = std::move(value.checks);
  node.depth.store(0, std::memory_order_relaxed);
  node.pressure.store(pressure_of(node, memory_limit), std::memory_order_relaxed);
}

// One run of a plan. The trace is locked only before and after the run, so another thread may store
// some of the same nodes meanwhile. The first to finish wins.
class Evaluation {
 public:
  Evaluation(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice)
      : work_(spare.exchange(nullptr)) {
    if (work_ == nullptr) work_ = std::make_unique<Workspace>();
    LinearTrace& flat = work_->flat;
    TraceLock lock;
    flat.flatten(tensors, choice, lock);
    for (const Walk::Visit& visit : flat.walk.visits()) visit.node->reached = true;
    for (Node* node : flat.donated) node->claimed = true;
  }
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;

  ~Evaluation() {
    if (!work_->flat.donated.empty()) {
      const TraceLock lock;
      end_claims();
    }
    work_->buffers.clear();
    work_->result.outputs.clear();
    work_->result.checks.clear();
    work_->dropped.clear();
    work_->flat.clear();
    if (work_->flat.key.capacity() <= kMaxSpareKeyWords)
      work_.reset(spare.exchange(work_.release()));
  }

  [[nodiscard]] bool stores_reused_values() const { return work_->flat.reused > 0; }

  absl::Status run(runtime::Device& device) {
    const LinearTrace& flat = work_->flat;
    if (flat.outputs.empty()) return absl::OkStatus();
    for (const Tensor& parameter : flat.parameters) {
      work_->buffers.push_back(&Access::pointer(parameter)->buffer);
    }
    absl::Status status = runtime::run(
        device, {.key = flat.key, .parameters = work_->buffers, .scalars = flat.scalars},
        [&flat] { return flat.graph(); }, work_->result);
    if (status.ok()) store_outputs(device.memory_limit());
    return status;
  }

 private:
  struct Workspace {
    LinearTrace flat;
    std::vector<const runtime::Buffer*> buffers;
    runtime::RunResult result;
    Tensors dropped;
  };
  // The last evaluation's vectors, which spare the next its allocations.
  static inline constinit std::atomic<Workspace*> spare = nullptr;
  static constexpr size_t kMaxSpareKeyWords = size_t{1} << 17;

  void store_outputs(int64_t memory_limit) {
    LinearTrace& flat = work_->flat;
    std::vector<Checks>& checks = flat.inherited;
    checks.resize(flat.outputs.size());
    for (runtime::OutputCheck& made : work_->result.checks) {
      checks[made.output] =
          joined(checks[made.output], flat.check(made.origin, std::move(made.fault)));
    }
    const TraceLock lock;
    for (size_t i = 0; i < flat.outputs.size(); ++i) {
      Node& node = *Access::pointer(flat.outputs[i]);
      if (node.is_stored()) continue;
      for (Tensor& operand : node.operands) work_->dropped.push_back(std::move(operand));
      node.operands.clear();
      store(node, {std::move(work_->result.outputs[i]), std::move(checks[i])}, memory_limit);
    }
    end_claims();
  }

  void end_claims() {
    std::vector<Node*>& donated = work_->flat.donated;
    if (donated.empty()) return;
    for (Node* node : donated) node->claimed = false;
    donated.clear();
    TraceLock::announce_ended_claims();
  }

  std::unique_ptr<Workspace> work_;
};

void evaluate_on(Device where, absl::Span<const Tensor> tensors) {
  runtime::Device& device = open(where);
  {
    Evaluation evaluation(tensors, LinearTrace::Outputs::kPendingAndReused);
    const absl::Status status = evaluation.run(device);
    if (!absl::IsResourceExhausted(status) || !evaluation.stores_reused_values()) {
      return check(status);
    }
  }
  // What was not asked for is no reason to fail.
  check(Evaluation(tensors, LinearTrace::Outputs::kPending).run(device));
}

}  // namespace

void evaluate(absl::Span<const Tensor> tensors) {
  absl::InlinedVector<Device, 2> devices;
  for (const Tensor& tensor : tensors) {
    const Node& node = node_of(tensor);
    if (node.is_tracer) {
      fail("the values of ", describe(tensor),
           " are unknown: it depends on an input or a random draw of a function "
           "that compile() traces");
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

Stored stored(const Tensor& tensor) {
  evaluate({&tensor, 1});
  const Node& node = node_of(tensor);
  const TraceLock lock;
  return {node.buffer, node.checks};
}

Tensor stored_tensor(Stored value, DType dtype, const Shape& shape, Device device) {
  return stored_tensor(std::move(value), dtype, shape, device, open(device).memory_limit());
}

Tensor stored_tensor(Stored value, DType dtype, const Shape& shape, Device device,
                     int64_t memory_limit) {
  Tensor tensor = Access::adopt(new Node(ir::Op::kParameter, dtype, shape, device));
  store(node_of(tensor), std::move(value), memory_limit);
  return tensor;
}

Tensor placeholder(DType dtype, const Shape& shape, Device device) {
  Tensor tensor = Access::adopt(new Node(ir::Op::kParameter, dtype, shape, device));
  node_of(tensor).is_tracer = true;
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
