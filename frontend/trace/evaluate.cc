#include "frontend/trace/evaluate.h"

#include <algorithm>
#include <memory>

#include "frontend/device/devices.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/linear_trace.h"
#include "runtime/execute/run.h"

namespace braze::frontend {
namespace {

inline void store(Node& node, runtime::Value&& value, int64_t memory_limit) {
  node.op = ir::Op::kParameter;
  node.value = std::move(value);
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
    LinearTrace& linear = work_->linear;
    TraceLock lock;
    linear.linearize(tensors, choice, lock);
    for (const Walk::Visit& visit : linear.walk.visits()) visit.node->reached = true;
    for (Node* node : linear.claims) node->claimed = true;
  }
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;

  ~Evaluation() {
    if (!work_->linear.claims.empty()) {
      const TraceLock lock;
      end_claims();
    }
    work_->values.resize(0);  // unlike clear(), this keeps its memory
    work_->dropped.clear();
    work_->linear.clear();
    if (work_->linear.key_capacity() <= kMaxSpareKeyWords)
      work_.reset(spare.exchange(work_.release()));
  }

  [[nodiscard]] bool stores_reused_values() const { return work_->linear.reused > 0; }

  absl::Status run(runtime::Device& device) {
    if (work_->linear.outputs.empty()) return absl::OkStatus();
    absl::Status status = runtime::run(device, work_->linear.request(), work_->values);
    if (status.ok()) store_outputs(device.memory_limit());
    return status;
  }

 private:
  struct Workspace {
    LinearTrace linear;
    runtime::Values values;
    Tensors dropped;
  };

  // The last evaluation's vectors, which spare the next its allocations.
  static inline constinit std::atomic<Workspace*> spare = nullptr;
  static constexpr size_t kMaxSpareKeyWords = size_t{1} << 17;

  void store_outputs(int64_t memory_limit) {
    auto next = work_->values.begin();
    const TraceLock lock;
    for (const Tensor& output : work_->linear.outputs) {
      Node& node = *Access::pointer(output);
      runtime::Value& value = *next++;
      if (node.is_stored()) continue;
      drop_operands(node);
      store(node, std::move(value), memory_limit);
    }
    for (const Tensor& operation : work_->linear.shared_operations) {
      Node& node = *Access::pointer(operation);
      drop_operands(node);
      node.results = std::make_unique<Tensors>();
      for (const auto& [dtype, shape] : node.callee->results) {
        node.results->push_back(stored_tensor(std::move(*next++), from_ir(dtype), make_shape(shape),
                                              node.device, memory_limit));
      }
    }
    end_claims();
  }

  void drop_operands(Node& node) {
    for (Tensor& operand : node.operands) work_->dropped.push_back(std::move(operand));
    node.operands.clear();
  }

  void end_claims() {
    std::vector<Node*>& claims = work_->linear.claims;
    if (claims.empty()) return;
    for (Node* node : claims) node->claimed = false;
    claims.clear();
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
    if (node.is_tracer()) {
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

runtime::Value stored(const Tensor& tensor) {
  evaluate({&tensor, 1});
  return node_of(tensor).value;
}

void throw_failure(const runtime::Check& check) {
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
  Tensor tensor = Access::adopt(new Node(ir::Op::kParameter, dtype, shape, device));
  store(node_of(tensor), std::move(value), memory_limit);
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
