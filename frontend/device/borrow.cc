#include "frontend/device/borrow.h"

#include "braze/interop.h"
#include "frontend/device/devices.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/trace.h"

namespace braze {

using namespace frontend;

int64_t frontend::borrowed_bytes(const void* data, DType dtype, const Shape& shape, Device device) {
  check_dtype(dtype);
  check_shape(shape);
  const int element_bytes = ir::byte_size(to_ir(dtype));
  const int64_t bytes = ir::product(extents(shape)) * element_bytes;
  if (bytes == 0) return 0;
  if (data == nullptr) fail("the pointer is null");
  if (reinterpret_cast<uintptr_t>(data) % element_bytes != 0) {
    fail("the pointer is not aligned for ", describe(dtype));
  }
  check(open(device).check_address(data));
  check(open(device).check_address(static_cast<const std::byte*>(data) + bytes - 1));
  return bytes;
}

Tensor borrow(void* data, DType dtype, const Shape& shape, Device device, Location location) {
  const Call call("borrow", location);
  const int64_t bytes = borrowed_bytes(data, dtype, shape, device);
  return stored_tensor({runtime::Buffer::borrow(data, bytes)}, dtype, shape, device);
}

Tensor borrow(const void* data, DType dtype, const Shape& shape, Device device, Location location) {
  const Call call("borrow", location);
  const int64_t bytes = borrowed_bytes(data, dtype, shape, device);
  return stored_tensor({runtime::Buffer::borrow_read_only(data, bytes)}, dtype, shape, device);
}

}  // namespace braze
