// Sharing tensors with other libraries through DLPack.
#include <algorithm>
#include <numeric>

#include "braze/indexing.h"
#include "braze/interop.h"
#include "braze/operators.h"
#include "frontend/device/borrow.h"
#include "frontend/device/devices.h"
#include "frontend/device/dlpack_versioned.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "ir/library/layout.h"
#include "runtime/device/caller_stream.h"
#include "support/unreachable.h"

namespace braze {

using namespace frontend;

namespace {

// These are newer than Debian's header.
constexpr uint8_t kDlBool = 6;
constexpr uint8_t kDlFloat8E4M3Fn = 10;
constexpr uint8_t kDlFloat8E5M2 = 12;

DLDataType to_dl(DType dtype) {
  const uint8_t code = dtype == DType::boolean               ? kDlBool
                       : dtype == DType::bf16                ? uint8_t{kDLBfloat}
                       : dtype == DType::f8e4m3              ? kDlFloat8E4M3Fn
                       : dtype == DType::f8e5m2              ? kDlFloat8E5M2
                       : is_complex(dtype)                   ? uint8_t{kDLComplex}
                       : is_float(dtype)                     ? uint8_t{kDLFloat}
                       : ir::is_signed_integer(to_ir(dtype)) ? uint8_t{kDLInt}
                                                             : uint8_t{kDLUInt};
  return {.code = code, .bits = static_cast<uint8_t>(8 * ir::byte_size(to_ir(dtype))), .lanes = 1};
}

DType from_dl(DLDataType type) {
  for (const ir::DTypeInfo& info : ir::kDTypes) {
    const DLDataType known = to_dl(from_ir(info.dtype));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1)
      return from_ir(info.dtype);
  }
  fail("no dtype has DLPack's type code ", int{type.code}, " with ", int{type.bits}, " bits and ",
       int{type.lanes}, " lanes");
}

DLDevice to_dl(runtime::DeviceId id) {
  switch (id.kind) {
    case ir::BackendKind::kCpu:
      return {kDLCPU, 0};
    case ir::BackendKind::kCuda:
      return {kDLCUDA, id.ordinal};
    case ir::BackendKind::kOpenCl:
      fail("no other library shares the context of ", to_string(id), "; move the tensor with to");
  }
  support::unreachable();
}

Device from_dl(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) {
    return Device::cuda(device.device_id);
  }
  fail("DLPack's device type ", static_cast<int>(device.device_type), " is not the CPU or CUDA");
}

// The elements, counted from the first, that these strides reach. Both ends are included.
std::pair<int64_t, int64_t> reach(const Shape& shape, const ir::Dims& strides) {
  int64_t low = 0;
  int64_t high = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const int64_t most = ir::kMaxElements / (shape[axis] - 1);
    if (strides[axis] > most || strides[axis] < -most) fail("a stride is too large");
    (strides[axis] < 0 ? low : high) += strides[axis] * (shape[axis] - 1);
  }
  return {low, high};
}

// The axes from the outermost in memory, if the elements lie densely in some order.
std::optional<ir::Dims> dense_order(const Shape& shape, const ir::Dims& strides) {
  ir::Dims order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_dense = [&] {
    int64_t expected = 1;
    return std::all_of(order.rbegin(), order.rend(), [&](int64_t axis) {
      return std::exchange(expected, expected * shape[axis]) == strides[axis] || shape[axis] == 1;
    });
  };
  if (is_dense()) return order;
  std::ranges::stable_sort(order, std::greater(), [&](int64_t axis) { return strides[axis]; });
  return is_dense() ? std::optional(order) : std::nullopt;
}

Tensor strided_view(const runtime::Buffer& memory, DType dtype, const Shape& shape,
                    const ir::Dims& strides, Device device) {
  if (const std::optional<ir::Dims> order = dense_order(shape, strides)) {
    ir::Dims stored_shape;
    ir::Dims inverse(order->size());
    for (const int64_t axis : *order) {
      inverse[axis] = std::ssize(stored_shape);
      stored_shape.push_back(shape[axis]);
    }
    return permuted(stored_tensor({memory}, dtype, make_shape(stored_shape), device), inverse);
  }
  const auto [low, high] = reach(shape, strides);
  Tensor positions = scalar(-low, DType::i64, shape, device);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ir::Dims along(shape.size(), 1);
    along[axis] = shape[axis];
    positions += iota(make_shape(along), device) * strides[axis];
  }
  return stored_tensor({memory}, dtype, {high - low + 1}, device)[positions];
}

runtime::Buffer own_copy(const runtime::Buffer& source, Device device) {
  runtime::Device& home = open(device);
  runtime::Buffer copy =
      allocate_for_program(device, source.bytes(), [&] { return home.allocate(source.bytes()); });
  if (source.bytes() == 0) return copy;
  check(home.submit([&](runtime::Queue& queue) {
    return queue.copy(copy.data(), source.data(), source.bytes());
  }));
  // The source's owner may release it as soon as this returns.
  check(home.synchronize());
  return copy;
}

// `Managed` is either of DLPack's two structures.
template <class Managed>
struct Exported {
  runtime::Buffer buffer;
  DType dtype;
  ir::Dims shape;
  ir::Dims strides;
  Managed managed;
};

template <class Managed>
void delete_exported(Managed* self) {
  delete static_cast<Exported<Managed>*>(self->manager_ctx);
}

template <class Managed>
Tensor import_tensor(Managed* managed, bool is_read_only) {
  const DLTensor& source = managed->dl_tensor;
  if (source.ndim < 0 || source.ndim > ir::kMaxRank ||
      (source.ndim > 0 && source.shape == nullptr)) {
    fail("the shape is missing, or its rank of ", source.ndim, " is not from 0 to ", ir::kMaxRank);
  }
  const DType dtype = from_dl(source.dtype);
  const Device device = from_dl(source.device);
  const Shape shape = make_shape({source.shape, static_cast<size_t>(source.ndim)});
  check_shape(shape);
  const bool is_empty = ir::product(extents(shape)) == 0;
  const ir::Dims strides = source.strides == nullptr || is_empty
                               ? ir::dense_strides(extents(shape))
                               : ir::Dims(source.strides, source.strides + source.ndim);
  const auto [low, high] = is_empty ? std::pair<int64_t, int64_t>(0, -1) : reach(shape, strides);
  std::byte* data = source.data == nullptr
                        ? nullptr
                        : static_cast<std::byte*>(source.data) + source.byte_offset +
                              low * ir::byte_size(to_ir(dtype));
  const int64_t bytes = borrowed_bytes(data, dtype, {high - low + 1}, device);

  // Our own export is unwrapped, so that round trips build no chain of deleters.
  if (managed->deleter == delete_exported<Managed>) {
    const auto& own = *static_cast<Exported<Managed>*>(managed->manager_ctx);
    if (data == own.buffer.data() && dims(shape) == own.shape && strides == own.strides &&
        dtype == own.dtype && (!is_read_only || own.buffer.is_read_only())) {
      Tensor tensor = stored_tensor({own.buffer}, dtype, shape, device);
      delete_exported(managed);
      return tensor;
    }
  }

  // The producer may reuse the memory at once, so queued work has to finish first.
  const auto owned = std::make_shared<Managed*>(nullptr);
  const auto release = [owned, &home = open(device)] {
    if (*owned == nullptr || (*owned)->deleter == nullptr) return;
    home.synchronize().IgnoreError();
    (*owned)->deleter(*owned);
  };
  const runtime::Buffer memory = is_read_only
                                     ? runtime::Buffer::borrow_read_only(data, bytes, release)
                                     : runtime::Buffer::borrow(data, bytes, release);
  Tensor tensor = is_empty ? stored_tensor({memory}, dtype, shape, device)
                           : strided_view(memory, dtype, shape, strides, device);
  *owned = managed;
  return tensor;
}

template <class Managed>
Managed* export_tensor(const Tensor& tensor, const runtime::Value& value) {
  runtime::Device& device = open(tensor.device());
  const DLDevice home = to_dl(device.id());
  const bool in_order =
      home.device_type == kDLCUDA && runtime::caller_stream(home.device_id).scope != 0;
  check(in_order && value.checks == nullptr ? device.join_stream() : device.synchronize());
  throw_if_failed(value.checks);

  auto* exported = new Exported<Managed>{.buffer = value.buffer,
                                         .dtype = tensor.dtype(),
                                         .shape = dims(tensor.shape()),
                                         .strides = ir::dense_strides(extents(tensor.shape()))};
  exported->managed.dl_tensor = {.data = exported->buffer.data(),
                                 .device = home,
                                 .ndim = tensor.ndim(),
                                 .dtype = to_dl(tensor.dtype()),
                                 .shape = exported->shape.data(),
                                 .strides = exported->strides.data()};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = delete_exported<Managed>;
  return &exported->managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed, Location location) {
  const Call call("from_dlpack", location);
  if (managed == nullptr) fail("the pointer is null");
  return import_tensor(managed, /*is_read_only=*/false);
}

Tensor detail::from_versioned_dlpack(DLManagedTensorVersioned* managed, Location location) {
  const Call call("from_dlpack", location);
  if (managed == nullptr) fail("the pointer is null");
  // Another major version may have another layout, so nothing else is read.
  if (managed->version.major != kDlVersion.major) {
    fail("the tensor has DLPack version ", managed->version.major, ".", managed->version.minor,
         ", and Braze reads only version ", kDlVersion.major, ".x");
  }
  return import_tensor(managed, (managed->flags & kDlReadOnly) != 0);
}

DLManagedTensor* to_dlpack(const Tensor& tensor, Location location) {
  const Call call("to_dlpack", location);
  runtime::Value value = stored(tensor);
  // This structure cannot tell the consumer not to write.
  if (value.buffer.is_read_only()) value.buffer = own_copy(value.buffer, tensor.device());
  return export_tensor<DLManagedTensor>(tensor, value);
}

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor, Location location) {
  const Call call("to_dlpack_versioned", location);
  const runtime::Value value = stored(tensor);
  const uint64_t flags = value.buffer.is_read_only() ? kDlReadOnly : 0;
  auto* managed = export_tensor<DLManagedTensorVersioned>(tensor, value);
  managed->version = kDlVersion;
  managed->flags = flags;
  return managed;
}

}  // namespace braze
