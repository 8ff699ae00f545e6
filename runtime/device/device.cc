#include "runtime/device/device.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/device/backend.h"
#include "runtime/device/gpu.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// Devices are never destroyed, so tensors with static or thread storage can outlive anything.
struct OpenDevice {
  std::atomic<Backend*> backend = nullptr;
  std::mutex opening;
};
constinit std::array<OpenDevice, 1 + kMaxGpus> open_devices;

absl::Status check_present(int index) {
  if (index == kCpuIndex) return absl::OkStatus();
  const absl::StatusOr<int> count = count_gpus();
  if (count.ok() && index >= 0 && index < std::min(*count, kMaxGpus)) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(device_name(index), " is not available: ",
                                             count.ok()
                                                 ? "the last GPU is " + device_name(*count - 1)
                                                 : std::string(count.status().message())));
}

std::optional<int> parse_device(std::string_view name) {
  if (name == "cpu") return kCpuIndex;
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
  if (error != std::errc() || stop != end || index < 0) return std::nullopt;
  return index;
}

absl::StatusOr<int> choose_default_device() {
  const char* name = std::getenv("BRAZE_DEVICE");
  if (name == nullptr || *name == '\0') return gpu_count() > 0 ? 0 : kCpuIndex;
  const std::optional<int> index = parse_device(name);
  if (!index) {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_DEVICE is \"", name, "\", but must be cpu, cuda or cuda:N"));
  }
  if (const absl::Status present = check_present(*index); !present.ok()) {
    return absl::UnavailableError(
        absl::StrCat("BRAZE_DEVICE is \"", name, "\", but ", present.message()));
  }
  return *index;
}

}  // namespace

absl::StatusOr<Device*> get_device(int index) {
  if (index < kCpuIndex || index >= kMaxGpus) return check_present(index);
  OpenDevice& entry = open_devices[index + 1];
  if (Backend* backend = entry.backend.load(std::memory_order_acquire)) return backend;

  const std::lock_guard lock(entry.opening);
  if (entry.backend == nullptr) {
    BRAZE_RETURN_IF_ERROR(check_present(index));
    BRAZE_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                           index == kCpuIndex ? open_cpu() : open_gpu(index));
    entry.backend = backend.release();
  }
  return entry.backend.load();
}

int gpu_count() { return std::min(count_gpus().value_or(0), kMaxGpus); }

const absl::StatusOr<int>& default_device_index() {
  static const auto* const index = new absl::StatusOr<int>(choose_default_device());
  return *index;
}

absl::StatusOr<Buffer> transfer(const Buffer& source, Device& from, Device& to) {
  const int64_t bytes = source.bytes();
  if (from.index() == kCpuIndex) return to.upload(source.data(), bytes);
  if (to.index() != kCpuIndex) {
    BRAZE_ASSIGN_OR_RETURN(Device* const cpu, get_device(kCpuIndex));
    BRAZE_ASSIGN_OR_RETURN(const Buffer staged, transfer(source, from, *cpu));
    return to.upload(staged.data(), bytes);
  }
  BRAZE_ASSIGN_OR_RETURN(Buffer result, to.allocate(bytes));
  BRAZE_RETURN_IF_ERROR(from.download(source, 0, bytes, result.data()));
  return result;
}

}  // namespace braze::runtime
