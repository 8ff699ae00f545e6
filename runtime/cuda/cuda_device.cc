// A GPU as a device. It shares the primary context with the application and the CUDA libraries.
#include <algorithm>
#include <array>
#include <limits>

#include <bitset>
#include "absl/strings/str_cat.h"
#include "codegen/cuda/printer.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/cuda/cuda_queue.h"
#include "runtime/cuda/graph_recorder.h"
#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/nccl.h"
#include "runtime/cuda/scalar_reader.h"
#include "runtime/cuda/timing.h"
#include "runtime/cuda/toolkit.h"
#include "runtime/debug/log.h"
#include "runtime/device/device.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

constexpr int kOldestArchitecture = 75;
// A library makes its handle on its first call, and loads kernels on the first call of each kind.
constexpr size_t kRoomToStartLibrary = size_t{256} << 20;
constexpr size_t kRoomToLoadKernels = size_t{32} << 20;

struct Properties {
  std::string model;
  ir::Target target;
  size_t memory_bytes = 0;
  bool has_pools = false;
};

absl::StatusOr<Properties> read_properties(int ordinal) {
  CUdevice device = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGet, &device, ordinal));
  absl::Status status;
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    status.Update(BRAZE_CU(cuDeviceGetAttribute, &value, which, device));
    return value;
  };
  Properties properties;
  ir::Target& target = properties.target;
  target = ir::cuda_target(10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  target.sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  target.max_threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  target.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  target.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);

  properties.has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  BRAZE_RETURN_IF_ERROR(status);

  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceTotalMem, &properties.memory_bytes, device));
  std::array<char, 256> name{};
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGetName, name.data(), name.size() - 1, device));
  properties.model = name.data();
  if (target.architecture < kOldestArchitecture) {
    return absl::UnavailableError(absl::StrCat(to_string({ir::BackendKind::kCuda, ordinal}),
                                               " is an ", target.name, ", and Braze needs sm_",
                                               kOldestArchitecture, " or later"));
  }
  return properties;
}

absl::Status nothing(Queue& /*queue*/) { return absl::OkStatus(); }

CUstream stream_of(Queue& queue) { return static_cast<CUstream>(queue.stream()); }

class CudaDevice final : public Device {
 public:
  CudaDevice(Context context, Properties properties)
      : Device({ir::BackendKind::kCuda, context.gpu}, properties.target),
        context_(context),
        properties_(std::move(properties)),
        queue_(context),
        scalars_(*this, queue_) {}

  absl::Status open() {
    BRAZE_RETURN_IF_ERROR(queue_.open());
    if (!properties_.has_pools) return absl::OkStatus();
    // A pool of our own leaves the application's settings alone. It keeps its memory until trim().
    const ContextScope context(context_);
    BRAZE_RETURN_IF_ERROR(context.status());
    CUmemPoolProps pool{};
    pool.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    pool.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    pool.location.id = id().ordinal;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemPoolCreate, &pool_, &pool));
    cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
    return BRAZE_CU(cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep);
  }

  [[nodiscard]] std::string model() const override { return properties_.model; }

  // This waits, because a copy from memory that the application has pinned reads it later.
  absl::StatusOr<Buffer> upload(const void* host, int64_t bytes) override {
    BRAZE_ASSIGN_OR_RETURN(Buffer buffer, allocate(bytes));
    if (bytes == 0) return buffer;
    BRAZE_RETURN_IF_ERROR(queue_.submit_and_wait([&](Queue& queue) {
      return BRAZE_CU(cuMemcpyHtoDAsync, reinterpret_cast<CUdeviceptr>(buffer.data()), host, bytes,
                      stream_of(queue));
    }));
    return buffer;
  }

  absl::Status download(const Buffer& source, int64_t offset, int64_t bytes, void* host) override {
    if (bytes == 0) return synchronize();
    BRAZE_ASSIGN_OR_RETURN(const bool is_read, scalars_.read(host, source.data() + offset, bytes));
    if (is_read) return absl::OkStatus();
    return queue_.submit_and_wait([&](Queue& queue) {
      return BRAZE_CU(cuMemcpyDtoHAsync, host,
                      reinterpret_cast<CUdeviceptr>(source.data() + offset), bytes,
                      stream_of(queue));
    });
  }

  // Either queue may reuse its memory once the copy has been waited for.
  absl::StatusOr<bool> copy_from_peer(const Buffer& to, Device& peer, const Buffer& from) override {
    if (from.bytes() == 0) return true;
    auto& source = static_cast<CudaDevice&>(peer);
    BRAZE_RETURN_IF_ERROR(source.synchronize());
    BRAZE_RETURN_IF_ERROR(queue_.submit_and_wait([&](Queue& queue) {
      if (!known_peers_[peer.id().ordinal]) gain_access(source);
      return BRAZE_CU(cuMemcpyPeerAsync, word_of(to.data()), context_.handle, word_of(from.data()),
                      source.context_.handle, from.bytes(), stream_of(queue));
    }));
    return true;
  }
  [[nodiscard]] const LinkMaker* link_maker() const override { return links_.get(); }

  absl::Status synchronize() override { return queue_.submit_and_wait(nothing); }

  absl::Status submit(QueueWork work) override { return queue_.submit(work); }

  absl::Status submit_capturable(QueueWork work) override {
    return queue_.submit(work, CudaQueue::Capture::kAllowed);
  }

  [[nodiscard]] bool is_being_captured() const override { return queue_.is_being_captured(); }
  [[nodiscard]] bool records_launches() const override { return true; }
  absl::StatusOr<bool> records_conditions() override {
    if (queue_.condition_test != nullptr) return true;
    if (!has_conditional_nodes()) return false;
    const ir::Kernel kernel = condition_kernel();
    absl::StatusOr<std::vector<KernelHandle>> compiled =
        load_kernels(*this, {&kernel}, {}, absl::OkStatus, Counted::kNo);
    if (absl::IsUnavailable(compiled.status())) return false;  // there is no NVRTC
    BRAZE_ASSIGN_OR_RETURN(const std::vector<KernelHandle> loaded, std::move(compiled));
    const CudaKernel* none = nullptr;
    if (queue_.condition_test.compare_exchange_strong(
            none, static_cast<const CudaKernel*>(loaded[0].get()))) {
      condition_test_ = loaded[0];
    }
    return true;
  }
  absl::StatusOr<double> time(QueueWork work) override { return time_on_gpu(*this, work); }
  [[nodiscard]] bool has_library(ir::OptionalCall call) const override {
    if (call == ir::OptionalCall::kBf16Product) return false;  // cuBLASLt has them, or nothing does
    const std::string_view obstacle =
        call == ir::OptionalCall::kFft ? cufft_obstacle() : cudnn_obstacle(target());
    if (!obstacle.empty() && is_logging())
      log_line("generated kernels replace a library: " + std::string(obstacle));
    return obstacle.empty();
  }

  // One bad access would break the context for the whole process.
  [[nodiscard]] absl::Status check_address(const void* address) const override {
    const ContextScope context(context_);
    BRAZE_RETURN_IF_ERROR(context.status());
    unsigned type = 0;
    unsigned managed = 0;
    int gpu = 0;
    CUdeviceptr mapped = 0;
    std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    std::array<void*, 4> values = {&type, &managed, &gpu, &mapped};
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuPointerGetAttributes, names.size(), names.data(),
                                   values.data(), reinterpret_cast<CUdeviceptr>(address)));
    if (managed != 0) return absl::OkStatus();
    if (type == CU_MEMORYTYPE_HOST) {
      if (mapped == reinterpret_cast<CUdeviceptr>(address)) return absl::OkStatus();
      return absl::InvalidArgumentError(
          absl::StrCat(to_string(id()),
                       " reaches this pinned memory at another address; pass the one that "
                       "cudaHostGetDevicePointer gives"));
    }
    if (type == CU_MEMORYTYPE_DEVICE && gpu == id().ordinal) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the pointer is not to memory of ", to_string(id()), ", but to ",
                     type == CU_MEMORYTYPE_DEVICE ? "that of " + to_string({id().kind, gpu})
                                                  : "memory that CUDA does not know"));
  }

  absl::StatusOr<KernelHandle> load(const ir::Kernel& kernel, const std::string& binary) override {
    const bool has_dynamic_shared =
        kernel.is_source() || std::ranges::count(kernel.shared, 0, &ir::SharedArray::elements) > 0;
    const auto load = [&] {
      return load_module(binary, codegen::cuda_entry_name(kernel), has_dynamic_shared);
    };
    absl::StatusOr<KernelHandle> module = load();
    if (!absl::IsResourceExhausted(module.status())) return module;
    allocator().release_cached();
    return load();
  }

  PreparedCall prepare_call(const CallSetup& setup) override {
    const ContextScope context(context_);
    BRAZE_RETURN_IF_ERROR(context.status());
    const unsigned library = 1U << static_cast<int>(ir::as_library(setup.first_node().op));
    BRAZE_RETURN_IF_ERROR(
        make_room((started_libraries_ & library) != 0 ? kRoomToLoadKernels : kRoomToStartLibrary));
    PreparedCall call = prepare_cuda_call(setup);
    if (call.ok()) {
      started_libraries_ |= library;
      return call;
    }
    // The libraries report a lack of memory under many names.
    BRAZE_RETURN_IF_ERROR(make_room(kRoomToStartLibrary));
    return prepare_cuda_call(setup);
  }

 private:
  // Where the hardware refuses, the driver stages a copy by itself.
  void gain_access(const CudaDevice& peer) {
    known_peers_[peer.id().ordinal] = true;
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = id().ordinal;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    (peer.pool_ == nullptr ? BRAZE_CU(cuCtxEnablePeerAccess, peer.context_.handle, 0)
                           : BRAZE_CU(cuMemPoolSetAccess, peer.pool_, &access, 1))
        .IgnoreError();
  }

  // The libraries take memory outside our allocator, and some never recover from finding none.
  absl::Status make_room(size_t bytes) {
    if (driver().memory_info == nullptr) return absl::OkStatus();
    size_t free = 0;
    size_t total = 0;
    BRAZE_RETURN_IF_ERROR(check(driver().memory_info(&free, &total), "cuMemGetInfo"));
    if (free >= bytes) return absl::OkStatus();
    allocator().release_cached();
    BRAZE_RETURN_IF_ERROR(check(driver().memory_info(&free, &total), "cuMemGetInfo"));
    if (free >= bytes) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory on ", to_string(id()), ": NVIDIA's libraries need ",
                     bytes >> 20, " MiB of their own, and ", free >> 20, " MiB are free"));
  }
  struct Module final : CudaKernel {
    Module(CudaDevice& owner, CUmodule loaded) : device(owner), handle(loaded) {}
    // A launch may still be queued. If waiting for it fails, the code stays loaded.
    ~Module() override {
      const ContextScope context(device.context_);
      if (device.queue_.release_kernels().ok()) BRAZE_CU(cuModuleUnload, handle).IgnoreError();
    }
    CudaDevice& device;
    CUmodule handle;
  };

  absl::StatusOr<KernelHandle> load_module(const std::string& cubin, const std::string& entry,
                                           bool has_dynamic_shared) {
    const ContextScope context(context_);
    BRAZE_RETURN_IF_ERROR(context.status());
    CUmodule handle = nullptr;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuModuleLoadData, &handle, cubin.data()));
    auto module = std::make_shared<Module>(*this, handle);
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuModuleGetFunction, &module->function, handle, entry.c_str()));
    if (!has_dynamic_shared) return module;

    // One kernel serves many sizes, so it opts in to all that there is. The carve-out is left to
    // the driver, which then fits it to each launch's size and leaves the rest to the L1 cache.
    int static_bytes = 0;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuFuncGetAttribute, &static_bytes,
                                   CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, module->function));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuFuncSetAttribute, module->function,
                                   CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   target().shared_bytes_per_block - static_bytes));
    return module;
  }

  absl::StatusOr<std::byte*> obtain(int64_t bytes) override {
    if (std::cmp_greater(bytes, properties_.memory_bytes)) {
      return absl::ResourceExhaustedError("more than the device has");
    }
    CUdeviceptr address = 0;
    BRAZE_RETURN_IF_ERROR(queue_.submit([&](Queue& queue) {
      return pool_ == nullptr
                 ? BRAZE_CU(cuMemAlloc, &address, bytes)
                 : BRAZE_CU(cuMemAllocFromPoolAsync, &address, bytes, pool_, stream_of(queue));
    }));
    return reinterpret_cast<std::byte*>(address);
  }

  // These two fail only on a broken device, and then so does the allocation that follows them.
  void give_back(std::byte* data, int64_t /*bytes*/) override {
    const auto address = reinterpret_cast<CUdeviceptr>(data);
    const auto free = [&](Queue& queue) {
      if (pool_ != nullptr) return BRAZE_CU(cuMemFreeAsync, address, stream_of(queue));
      BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamSynchronize, stream_of(queue)));
      return BRAZE_CU(cuMemFree, address);
    };
    queue_.submit(free).IgnoreError();
  }

  void trim() override {
    const ContextScope context(context_);
    if (pool_ != nullptr && synchronize().ok()) BRAZE_CU(cuMemPoolTrimTo, pool_, 0).IgnoreError();
  }

  const Context context_;
  const Properties properties_;
  CudaQueue queue_;
  ScalarReader scalars_;
  std::unique_ptr<LinkMaker> links_ = nccl_links(context_);
  std::bitset<kMaxDevices> known_peers_;  // needs the queue
  KernelHandle condition_test_;
  std::atomic<unsigned> started_libraries_ = 0;  // a bit for each ir::LibraryOp
  CUmemoryPool pool_ = nullptr;                  // some virtual GPUs have none
};

}  // namespace

absl::StatusOr<int> count_gpus() {
  BRAZE_RETURN_IF_ERROR(load_driver().status());
  int count = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGetCount, &count));
  if (count == 0) return absl::UnavailableError("the NVIDIA driver sees no GPU");
  return count;
}

absl::StatusOr<ir::Target> describe_gpu(int ordinal) {
  BRAZE_ASSIGN_OR_RETURN(Properties properties, read_properties(ordinal));
  return std::move(properties.target);
}

absl::StatusOr<std::unique_ptr<Device>> open_gpu(int ordinal) {
  CUdevice handle = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGet, &handle, ordinal));
  BRAZE_ASSIGN_OR_RETURN(Properties properties, read_properties(ordinal));
  // The NVPTX route works without NVRTC, and then leaves half products to the libraries.
  if (!check_nvrtc(properties.target).ok()) properties.target.instructions.tensor_cores = false;

  CUcontext context = nullptr;
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDevicePrimaryCtxRetain, &context, handle));
  auto device = std::make_unique<CudaDevice>(Context{context, ordinal}, std::move(properties));
  BRAZE_RETURN_IF_ERROR(device->open());
  return device;
}

}  // namespace braze::runtime::cuda
