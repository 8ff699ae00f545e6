// A kind of device. A back end is three things: the capabilities of its targets (ir/target.h), a
// compiler (runtime/compile/compiler.h), and devices that each have a queue (device.h, queue.h).
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/device_id.h"

namespace braze::runtime {

class Compiler;
class Device;

struct LibraryVersion {
  std::string name;
  absl::StatusOr<std::string> version;  // or why it cannot be used
};

// Marks stretches of a thread's work for a profiler. Ranges nest.
class RangeTool {
 public:
  virtual void push(const std::string& label) const = 0;
  virtual void pop() const = 0;

 protected:
  ~RangeTool() = default;
};

// It has no state, and is never destroyed.
class Backend {
 public:
  [[nodiscard]] virtual ir::BackendKind kind() const = 0;
  [[nodiscard]] virtual std::string_view name() const = 0;  // as BRAZE_DEVICE spells it
  // Its devices are neither a default nor listed with the others, unless BRAZE_DEVICE names one.
  [[nodiscard]] virtual bool must_be_chosen() const { return false; }
  // At least one, or the reason why there is none. It opens no device.
  [[nodiscard]] virtual absl::StatusOr<int> count_devices() const = 0;
  // Why Braze could not compile for that device, as far as it can tell without opening it.
  [[nodiscard]] virtual absl::Status check_usable(int /*ordinal*/) const {
    return absl::OkStatus();
  }
  [[nodiscard]] virtual bool is_gpu(int /*ordinal*/) const { return kind() != kHost.kind; }
  [[nodiscard]] virtual absl::StatusOr<std::unique_ptr<Device>> open(int ordinal) const = 0;
  [[nodiscard]] virtual const Compiler& compiler() const = 0;  // it needs no device
  // Those that it loads at run time. This loads them all.
  [[nodiscard]] virtual std::vector<LibraryVersion> libraries() const { return {}; }
  // Null unless the process runs under this back end's profiler.
  [[nodiscard]] virtual const RangeTool* range_tool() const { return nullptr; }

 protected:
  ~Backend() = default;
};

}  // namespace braze::runtime
