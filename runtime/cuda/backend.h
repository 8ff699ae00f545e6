// NVIDIA's GPUs. A build without the CUDA toolkit has only backend.cc and without_toolkit.cc of
// this folder, which is enough to plan for a GPU and to print its kernels.
#pragma once

#include "runtime/device/backend.h"

namespace braze::runtime {

const Backend& cuda_backend();

}  // namespace braze::runtime
