// All that the back end needs OpenCL's headers for. Without them, each says so.
#pragma once

#include "codegen/opencl/printer.h"
#include "runtime/compile/compiler.h"
#include "runtime/device/backend.h"

namespace braze::runtime::opencl {

absl::StatusOr<int> count_devices();
// Why Braze cannot use it, if it cannot.
absl::Status check_device(int ordinal);
bool is_gpu(int ordinal);
absl::StatusOr<std::unique_ptr<Device>> open_device(int ordinal);
std::vector<LibraryVersion> library_versions();

codegen::Subgroups subgroups_of(int ordinal);
absl::StatusOr<CompileJob> build_job(std::string source, int ordinal);

}  // namespace braze::runtime::opencl
