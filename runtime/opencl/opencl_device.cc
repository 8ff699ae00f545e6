// An OpenCL device, with a context and a queue of Braze's own.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/device/device.h"
#include "runtime/opencl/calls.h"
#include "runtime/opencl/process_exit.h"
#include "runtime/opencl/program.h"
#include "runtime/opencl/queue.h"
#include "runtime/opencl/slabs.h"
#include "runtime/opencl/toolkit.h"
#include "support/readable.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

class OpenClDevice final : public Device {
 public:
  OpenClDevice(const Hardware& hardware, cl_context context)
      : Device({ir::BackendKind::kOpenCl, hardware.figures.ordinal},
               ir::opencl_target(hardware.figures)),
        hardware_(hardware),
        queue_(hardware, context) {}

  absl::Status open() {
    BRAZE_RETURN_IF_ERROR(queue_.open());
    finish_at_exit(queue_);
    return absl::OkStatus();
  }

  [[nodiscard]] std::string model() const override { return hardware_.model; }

  [[nodiscard]] std::vector<std::string> details() const override {
    const ir::OpenClFigures& figures = hardware_.figures;
    std::vector<std::string> has;
    std::vector<std::string> lacks;
    const auto list = [&](bool is_there, const std::string& feature) {
      (is_there ? has : lacks).push_back(feature);
    };
    list(figures.subgroup_width > 0, figures.subgroup_width > 0
                                         ? absl::StrCat("subgroups of ", figures.subgroup_width)
                                         : "subgroups");
    list(figures.f64, "f64");
    list(figures.wide_atomics, "64-bit atomics");
    list(has_library(ir::OptionalCall::kProduct), "CLBlast");
    list(hardware_.divides_exactly, "exact f32 division and square root");
    list(hardware_.keeps_subnormals, "f32 subnormals");
    std::vector<std::string> lines = {
        hardware_.version,
        absl::StrCat(support::readable_bytes(hardware_.memory_bytes),
                     " of memory, in buffers of up to ",
                     support::readable_bytes(figures.max_buffer_bytes), "; ",
                     support::readable_bytes(figures.local_bytes), " of local memory")};
    if (!has.empty()) lines.push_back("has " + absl::StrJoin(has, ", "));
    if (!lacks.empty()) lines.push_back("lacks " + absl::StrJoin(lacks, ", "));
    return lines;
  }

  absl::StatusOr<Buffer> upload(const void* host, int64_t bytes) override {
    BRAZE_ASSIGN_OR_RETURN(Buffer buffer, allocate(bytes));
    if (bytes == 0) return buffer;
    BRAZE_RETURN_IF_ERROR(queue_.submit_and_wait(
        [&](Queue& /*queue*/) { return queue_.start_write(buffer.data(), host, bytes); }));
    return buffer;
  }

  absl::Status download(const Buffer& source, int64_t offset, int64_t bytes, void* host) override {
    return queue_.submit_and_wait(
        [&](Queue& /*queue*/) { return queue_.start_read(host, source.data() + offset, bytes); });
  }

  absl::Status synchronize() override {
    return queue_.submit_and_wait([](Queue& /*queue*/) { return absl::OkStatus(); });
  }
  absl::Status submit(QueueWork work) override { return queue_.submit(work); }
  absl::StatusOr<double> time(QueueWork work) override { return queue_.time(work); }

  [[nodiscard]] absl::Status check_address(const void* /*address*/) const override {
    return absl::InvalidArgumentError(
        absl::StrCat("the memory of ", to_string(id()),
                     " has no addresses, so it cannot be borrowed; copy with asarray or to"));
  }

  absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel, const std::string& binary) override {
    return Program::load(kernel, binary, id().ordinal);
  }

  [[nodiscard]] bool has_library(ir::OptionalCall call) const override {
    return call == ir::OptionalCall::kProduct && hardware_.may_use_clblast && load_clblast().ok();
  }

  // Planning has made kernels of all other calls.
  PreparedCall prepare_call(const CallSetup& setup) override {
    return setup.first_node().op == ir::Op::kGemm ? prepare_product(setup) : prepare_on_host(setup);
  }

 private:
  [[nodiscard]] int64_t largest_block() const override {
    return std::min(hardware_.figures.max_buffer_bytes,
                    int64_t{1} << (BufferTable::kOffsetBits - 1));
  }

  absl::StatusOr<std::byte*> obtain(int64_t bytes) override {
    if (bytes > largest_block()) return absl::ResourceExhaustedError("more than a buffer holds");
    absl::StatusOr<std::byte*> address;
    BRAZE_RETURN_IF_ERROR(queue_.submit([&](Queue& /*queue*/) {
      address = bytes > Slabs::kLargestBlock
                    ? create_buffer(bytes)
                    : slabs_.take(bytes, [this] { return create_buffer(Slabs::kSlabBytes); });
      return absl::OkStatus();
    }));
    return address;
  }

  void give_back(std::byte* data, int64_t bytes) override {
    const auto release = [&](Queue& /*queue*/) {
      const bool is_shared = bytes <= Slabs::kLargestBlock;
      if (const std::byte* buffer = is_shared ? slabs_.put_back(data) : data) {
        queue_.release_buffer(buffer);
        obtained_ -= is_shared ? Slabs::kSlabBytes : bytes;
      }
      return absl::OkStatus();
    };
    queue_.submit(release).IgnoreError();
  }

  absl::StatusOr<std::byte*> create_buffer(int64_t bytes) {
    // Beyond that, a driver may page to the host, or fail only when a kernel runs.
    if (obtained_ + bytes > hardware_.memory_bytes)
      return absl::ResourceExhaustedError("more than the device has");
    BRAZE_ASSIGN_OR_RETURN(std::byte* const start, queue_.create_buffer(bytes));
    obtained_ += bytes;
    return start;
  }

  // Queued work keeps the buffers that were given back.
  void trim() override { synchronize().IgnoreError(); }

  const Hardware& hardware_;
  OpenClQueue queue_;
  // These are changed only by work that has the queue.
  Slabs slabs_;
  int64_t obtained_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> open_device(int ordinal) {
  BRAZE_ASSIGN_OR_RETURN(const Hardware* found, hardware(ordinal));
  BRAZE_ASSIGN_OR_RETURN(cl_context context, context_of(ordinal));
  auto device = std::make_unique<OpenClDevice>(*found, context);
  BRAZE_RETURN_IF_ERROR(device->open());
  return device;
}

std::vector<LibraryVersion> library_versions() {
  const absl::Status loaded = load_clblast();
  return {{"CLBlast", loaded.ok() ? absl::StatusOr<std::string>("libclblast.so.1") : loaded}};
}

}  // namespace braze::runtime::opencl
