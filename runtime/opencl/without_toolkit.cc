// Takes the place of the folder's other files where OpenCL's headers are missing.
#include "runtime/device/device.h"
#include "runtime/opencl/toolkit.h"

namespace braze::runtime::opencl {

absl::Status check_device(int /*ordinal*/) {
  return absl::UnavailableError("this copy of Braze was built without OpenCL's headers");
}
absl::StatusOr<int> count_devices() { return check_device(0); }
absl::StatusOr<std::unique_ptr<Device>> open_device(int ordinal) { return check_device(ordinal); }
std::vector<LibraryVersion> library_versions() { return {}; }

bool is_gpu(int /*ordinal*/) { return false; }
codegen::Subgroups subgroups_of(int /*ordinal*/) { return {}; }
// NOLINTNEXTLINE(performance-unnecessary-value-param): the other definition keeps it.
absl::StatusOr<CompileJob> build_job(std::string /*source*/, int ordinal) {
  return check_device(ordinal);
}

}  // namespace braze::runtime::opencl
