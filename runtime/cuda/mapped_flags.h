// Fault flags lie in host memory that the GPU can write, so a check that passes moves no data.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/device/fault_flags.h"

namespace braze::runtime::cuda {

// The context is current wherever the queue is given.
class MappedFlags final : public FaultFlags {
 private:
  absl::StatusOr<Place> new_page(Queue& queue) override;
  absl::Status set_mark(Queue& queue) override;
  absl::StatusOr<bool> has_passed_mark() override;

  CUevent mark_ = nullptr;
};

}  // namespace braze::runtime::cuda
