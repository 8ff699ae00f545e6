// Links between GPUs, through NCCL.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/device/link.h"

namespace braze::runtime::cuda {

// Null if the build lacks NCCL. It loads that on first use, and its functions fail if they cannot.
std::unique_ptr<LinkMaker> nccl_links(Context context);
absl::StatusOr<std::string> nccl_version();

}  // namespace braze::runtime::cuda
