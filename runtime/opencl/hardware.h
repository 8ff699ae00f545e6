// The machine's OpenCL devices, and what each can do.
#pragma once

#include <string>

#include "codegen/opencl/printer.h"
#include "ir/target.h"
#include "runtime/opencl/loader.h"

namespace braze::runtime::opencl {

struct Hardware {
  cl_device_id id = nullptr;
  std::string model;
  std::string version;  // of OpenCL and of the driver
  ir::OpenClFigures figures;
  codegen::Subgroups subgroups;
  int64_t memory_bytes = 0;
  bool is_gpu = false;
  bool divides_exactly = false;   // and takes square roots so, in f32
  bool keeps_subnormals = false;  // in f32
  bool may_use_clblast = true;
  std::string build_options;
  absl::Status obstacle;  // to using it at all
};

// Each platform's GPUs come first, and then all the other devices.
absl::StatusOr<const Hardware*> hardware(int ordinal);

// Made on first use, and kept for ever.
absl::StatusOr<cl_context> context_of(int ordinal);

}  // namespace braze::runtime::opencl
