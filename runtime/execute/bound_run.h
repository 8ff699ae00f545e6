// A plan whose parameters, destinations and scratch stay at fixed addresses. Running it allocates
// nothing, so the application can capture it into a CUDA graph.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/execute/run.h"

namespace braze::runtime {

class FaultFlag;

// One thread at a time may use it.
class BoundRun {
 public:
  // There is a destination for each output, as long as its value. Destinations may overlap
  // parameters, which are then read first, but not each other. No parameter is donated.
  static absl::StatusOr<std::unique_ptr<BoundRun>> bind(
      std::shared_ptr<const Executable> executable, const RunRequest& request,
      absl::Span<const Buffer> destinations);
  BoundRun(const BoundRun&) = delete;
  BoundRun& operator=(const BoundRun&) = delete;
  ~BoundRun();

  absl::Status run();

  // The origin of the first check that a run has raised since the last call. Waits if there are any
  // checks.
  absl::StatusOr<std::optional<ir::NodeId>> take_fault();

 private:
  struct Copy {
    Buffer to;
    Buffer from;
  };

  explicit BoundRun(std::shared_ptr<const Executable> executable)
      : executable_(std::move(executable)) {}

  [[nodiscard]] bool can_compute_in(const Buffer& destination, int buffer,
                                    absl::Span<const Buffer* const> parameters) const;
  absl::Status place_buffers(absl::Span<const Buffer* const> parameters,
                             absl::Span<const Buffer> destinations);
  absl::Status fill_table(absl::Span<const ir::Bits> scalars);

  std::shared_ptr<const Executable> executable_;
  std::vector<Buffer> buffers_;  // one for each of Plan::buffers
  Buffer workspace_;
  Buffer counters_;
  std::vector<std::shared_ptr<FaultFlag>> faults_;
  std::vector<uint64_t> table_;
  std::vector<Copy> copies_;  // after the steps
};

}  // namespace braze::runtime
