#include "runtime/device/registry.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/backend.h"
#include "runtime/cuda/backend.h"
#include "runtime/opencl/backend.h"
#include "support/fork_gate.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

constexpr size_t kBackendCount = 3;

// Devices are never destroyed, so tensors with static or thread storage can outlive anything.
struct OpenDevice {
  std::atomic<Device*> device = nullptr;
  std::mutex opening;
  std::atomic<bool> has_failed = false;  // the last attempt to open it
};
constinit std::array<std::array<OpenDevice, kMaxDevices>, kBackendCount> open_devices;

constinit std::atomic<const absl::StatusOr<DeviceId>*> placed_device = nullptr;

absl::Status check_present(DeviceId id) {
  const absl::StatusOr<int> count = backend_of(id.kind).count_devices();
  if (count.ok() && id.ordinal >= 0 && id.ordinal < std::min(*count, kMaxDevices))
    return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(to_string(id), " is not available: ",
                   count.ok() ? "the last GPU is " + to_string({id.kind, *count - 1})
                              : std::string(count.status().message())));
}

absl::StatusOr<DeviceId> choose_default_device() {
  const char* name = std::getenv("BRAZE_DEVICE");
  if (name == nullptr || *name == '\0') {
    const Backend& gpus = backend_of(ir::BackendKind::kCuda);
    for (int ordinal = 0; ordinal < gpus.count_devices().value_or(0); ++ordinal) {
      const DeviceId id = {gpus.kind(), ordinal};
      if (check_usable(id).ok() && get_device(id).ok()) return id;
    }
    return kHost;
  }
  const std::optional<DeviceId> id = parse_device(name);
  if (!id) {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_DEVICE is \"", name,
                     "\", but must be cpu, cuda or cuda:N, or else opencl or opencl:N"));
  }
  if (const absl::Status present = check_present(*id); !present.ok()) {
    return absl::UnavailableError(
        absl::StrCat("BRAZE_DEVICE is \"", name, "\", but ", present.message()));
  }
  return *id;
}

}  // namespace

absl::Span<const Backend* const> backends() {
  static const std::array<const Backend*, kBackendCount> kAll = {&cpu_backend(), &cuda_backend(),
                                                                 &opencl_backend()};
  return kAll;
}

std::optional<DeviceId> parse_device(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  for (const Backend* backend : backends()) {
    if (backend->name() != name) continue;
    DeviceId id = {backend->kind()};
    if (name == text) return id;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + name.size() + 1, end, id.ordinal);
    if (id.kind != kHost.kind && error == std::errc() && stop == end && id.ordinal >= 0) return id;
  }
  return std::nullopt;
}

std::string to_string(DeviceId id) {
  const std::string name(backend_of(id.kind).name());
  return id == kHost ? name : absl::StrCat(name, ":", id.ordinal);
}

Device* find_open_device(DeviceId id) {
  if (id.ordinal < 0 || id.ordinal >= kMaxDevices) return nullptr;
  return open_devices[static_cast<size_t>(id.kind)][id.ordinal].device.load(
      std::memory_order_acquire);
}

absl::StatusOr<Device*> get_device(DeviceId id) {
  if (Device* device = find_open_device(id)) return device;
  if (id.ordinal < 0 || id.ordinal >= kMaxDevices) return check_present(id);
  OpenDevice& entry = open_devices[static_cast<size_t>(id.kind)][id.ordinal];

  const support::Lock lock(entry.opening);
  if (entry.device == nullptr) {
    BRAZE_RETURN_IF_ERROR(check_present(id));
    absl::StatusOr<std::unique_ptr<Device>> device = backend_of(id.kind).open(id.ordinal);
    entry.has_failed = !device.ok();
    BRAZE_RETURN_IF_ERROR(device.status());
    entry.device = device->release();
  }
  return entry.device.load();
}

absl::Status check_usable(DeviceId id) {
  BRAZE_RETURN_IF_ERROR(check_present(id));
  BRAZE_RETURN_IF_ERROR(backend_of(id.kind).check_usable(id.ordinal));
  return open_devices[static_cast<size_t>(id.kind)][id.ordinal].has_failed ? get_device(id).status()
                                                                           : absl::OkStatus();
}

std::vector<DeviceId> usable_devices(const Backend& backend) {
  std::vector<DeviceId> ids;
  const int count = std::min(backend.count_devices().value_or(0), kMaxDevices);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (check_usable({backend.kind(), ordinal}).ok()) ids.push_back({backend.kind(), ordinal});
  }
  return ids;
}

std::vector<DeviceId> usable_devices() {
  // This also finds out whether the first GPUs open.
  const DeviceId chosen = default_device_id().value_or(kHost);
  std::vector<DeviceId> ids;
  for (const Backend* backend : backends()) {
    if (!backend->must_be_chosen() || backend->kind() == chosen.kind)
      std::ranges::copy(usable_devices(*backend), std::back_inserter(ids));
  }
  return ids;
}

const absl::StatusOr<DeviceId>& default_device_id() {
  if (const auto* placed = placed_device.load(std::memory_order_acquire)) return *placed;
  static const auto* const id = new absl::StatusOr<DeviceId>(choose_default_device());
  return *id;
}

absl::StatusOr<DeviceId> choose_device_by_place(int place) {
  const absl::string_view name = absl::NullSafeStringView(std::getenv("BRAZE_DEVICE"));
  // The usual choice would open the first GPU, which belongs to another rank.
  BRAZE_ASSIGN_OR_RETURN(DeviceId id, name.empty() ? kHost : choose_default_device());
  if (name.find(':') == std::string_view::npos) {
    const Backend& backend = backend_of(name.empty() ? ir::BackendKind::kCuda : id.kind);
    std::vector<DeviceId> ids = usable_devices(backend);
    std::erase_if(ids, [&](DeviceId each) { return !backend.is_gpu(each.ordinal); });
    if (!ids.empty()) id = ids[place % ids.size()];
  }
  placed_device = new absl::StatusOr<DeviceId>(id);
  return id;
}

}  // namespace braze::runtime
