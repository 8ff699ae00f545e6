// Runs a step with the CPU's library. It waits for the device, and copies both ways.
#include "runtime/device/registry.h"
#include "runtime/opencl/calls.h"
#include "runtime/opencl/queue.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

class HostCall : public LibraryCall {
 public:
  HostCall(Device& host, std::unique_ptr<LibraryCall> call, const CallSetup& setup)
      : host_(host), call_(std::move(call)), id_(setup.step.nodes.front()) {
    const ir::Graph& graph = setup.plan.graph;
    values_.assign(graph[id_].operands.begin(), graph[id_].operands.end());
    for (int i = 0; i < std::ssize(graph[id_].result_types()); ++i)
      values_.push_back(ir::result_node(graph, id_, i));
  }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    auto& queue = static_cast<OpenClQueue&>(frame.queue);
    const size_t operands = frame.plan.graph[id_].operands.size();
    std::vector<Buffer> copies(values_.size());
    std::vector<std::pair<ir::NodeId, std::byte*>> moved;
    for (size_t i = 0; i < values_.size(); ++i) {
      BRAZE_ASSIGN_OR_RETURN(copies[i], host_.allocate(frame.plan.graph[values_[i]].type.bytes()));
      moved.emplace_back(values_[i], copies[i].data());
      if (i < operands)
        BRAZE_RETURN_IF_ERROR(
            queue.read(copies[i].data(), frame.address(values_[i]), copies[i].bytes()));
    }
    BRAZE_ASSIGN_OR_RETURN(const Buffer workspace, host_.allocate(call_->workspace_bytes()));
    int32_t fault = 0;
    const std::vector<uint64_t> faults(frame.faults.size(), word_of(&fault));
    absl::Status status =
        call_->run({frame.plan, {}, frame.scalars, faults, workspace.data(), queue, moved});
    for (size_t i = operands; i < copies.size() && status.ok(); ++i)
      status = queue.start_write(frame.address(values_[i]), copies[i].data(), copies[i].bytes());
    if (fault != 0) {
      status.Update(
          queue.start_write(reinterpret_cast<std::byte*>(frame.fault(id_)), &fault, sizeof(fault)));
    }
    status.Update(queue.finish_all());
    return status;
  }

 private:
  Device& host_;
  std::unique_ptr<LibraryCall> call_;
  ir::NodeId id_;
  std::vector<ir::NodeId> values_;  // the operands, and then the results
};

}  // namespace

PreparedCall prepare_on_host(const CallSetup& setup) {
  BRAZE_ASSIGN_OR_RETURN(Device* const host, get_device(kHost));
  BRAZE_ASSIGN_OR_RETURN(std::unique_ptr<LibraryCall> call,
                         host->prepare_call({*host, setup.plan, setup.step, setup.options}));
  return std::make_unique<HostCall>(*host, std::move(call), setup);
}

}  // namespace braze::runtime::opencl
