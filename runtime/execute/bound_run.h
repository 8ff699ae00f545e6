// A run whose frame is kept, so that its arguments, destinations and scratch stay at fixed
// addresses. Running it allocates nothing, and the application can capture it into a CUDA graph.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/execute/run.h"

namespace braze::runtime {

// One thread at a time may use it.
class BoundRun {
 public:
  // The request's computation and plans outlive the result, and none of its arguments is donated.
  // There is a destination for each output, as long as its value. Destinations may overlap
  // arguments, which are then read first, but not each other.
  static absl::StatusOr<std::unique_ptr<BoundRun>> bind(Device& device, const Request& request,
                                                        std::vector<Buffer> destinations);
  BoundRun(const BoundRun&) = delete;
  BoundRun& operator=(const BoundRun&) = delete;
  ~BoundRun();

  absl::Status run();

  // The first check that a run has failed since the last call. Waits if there are any checks.
  absl::StatusOr<std::optional<Check>> take_failure();

 private:
  BoundRun(ExecutableHandle executable, const Request& request, std::vector<Buffer> destinations);

  [[nodiscard]] bool can_compute_in(const Buffer& destination, int buffer) const;
  absl::Status place_buffers();
  absl::Status run_unbound();

  ExecutableHandle executable_;
  Values values_;
  std::vector<Argument> arguments_;
  std::vector<ir::Bits> scalars_;
  Request request_;
  std::vector<Buffer> destinations_;
  Frame frame_;
  std::optional<Check> unbound_failure_;
};

}  // namespace braze::runtime
