#include "frontend/device/transfer.h"

#include <algorithm>
#include <cstring>

#include "braze/creation.h"
#include "frontend/device/devices.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/node.h"
#include "support/address_space.h"

namespace braze {

using namespace frontend;

namespace {

// Converting on the host compiles nothing, and takes no device memory.
void download_as(const Tensor& tensor, DType dtype, void* host) {
  if (tensor.dtype() == dtype) return download(tensor, 0, tensor.size(), host);
  constexpr int64_t kChunkElements = int64_t{1} << 20;
  const ir::DType from = to_ir(tensor.dtype());
  const ir::DType to = to_ir(dtype);
  if (is_complex(from) && !is_complex(to) && dtype != DType::boolean)
    fail("cannot read ", describe(tensor), " as ", describe(dtype), "; take its real part or abs");
  const int from_bytes = ir::byte_size(from);
  std::vector<std::byte> chunk(std::min(tensor.size(), kChunkElements) * from_bytes);
  auto* next = static_cast<std::byte*>(host);
  for (int64_t first = 0; first < tensor.size(); first += kChunkElements) {
    const int64_t count = std::min(tensor.size() - first, kChunkElements);
    download(tensor, first, count, chunk.data());
    for (int64_t i = 0; i < count; ++i) {
      const auto [real, imaginary] = parts_at(&chunk[i * from_bytes], from);
      std::array parts = {ir::convert(real, from, to), ir::convert(imaginary, from, to)};
      if (dtype == DType::boolean) parts[0] |= parts[1];
      const int part_bytes = ir::byte_size(part_type(to));
      for (int part = 0; part < (is_complex(to) ? 2 : 1); ++part, next += part_bytes)
        std::memcpy(next, &parts[part], part_bytes);
    }
  }
}

}  // namespace

std::array<ir::Bits, 2> frontend::parts_at(const std::byte* element, ir::DType dtype) {
  std::array<ir::Bits, 2> parts{};
  const int bytes = ir::byte_size(part_type(dtype));
  std::memcpy(parts.data(), element, bytes);
  if (is_complex(dtype)) std::memcpy(&parts[1], element + bytes, bytes);
  return parts;
}

void frontend::download(const Tensor& tensor, int64_t first, int64_t count, void* host) {
  const runtime::Value value = stored(tensor);
  if (count == 0) return;
  const int bytes = ir::byte_size(to_ir(tensor.dtype()));
  check(open(tensor.device()).download(value.buffer, first * bytes, count * bytes, host));
  throw_if_failed(value.checks);
}

std::vector<std::byte> frontend::read_bytes(const Tensor& tensor) {
  evaluate({&tensor, 1});
  std::vector<std::byte> bytes(node_of(tensor).bytes());
  download(tensor, 0, tensor.size(), bytes.data());
  return bytes;
}

void Tensor::read_item(void* element, DType as, Location location) const {
  const Call call("item", location);
  if (size() != 1) fail("needs a tensor of one element, not ", describe(*this));
  download_as(*this, as, element);
}

size_t Tensor::prepare_read(Location location) const {
  const Call call("to_vector", location);
  evaluate({this, 1});
  return size();
}

void Tensor::make_room_to_read(int failures, Location location) {
  const Call call("to_vector", location);
  if (failures > 1) check(support::no_room_to("hold the elements"));
  support::release_caches();
}

void Tensor::read_all(void* elements, DType as, Location location) const {
  const Call call("to_vector", location);
  download_as(*this, as, elements);
}

Tensor Tensor::to(Device destination, Location location) const {
  const Call call("to", location);
  if (destination == device()) return *this;
  runtime::Device& to = open(destination);
  runtime::Device& from = open(device());
  const runtime::Value value = stored(*this);
  // Reading the copy waits only for its own device, so the checks have to be settled here.
  if (value.checks != nullptr) check(from.synchronize());
  return stored_tensor(
      {allocate_for_program(destination, value.buffer.bytes(),
                            [&] { return runtime::transfer(value.buffer, from, to); }),
       runtime::unsettled(value.checks)},
      dtype(), shape(), destination);
}

size_t detail::element_count(const Shape& shape, Location location) {
  const Call call("asarray", location);
  check_shape(shape);
  return ir::product(extents(shape));
}

Tensor detail::upload(const void* elements, size_t count, DType dtype, const Shape& shape,
                      Device device, Location location) {
  const Call call("asarray", location);
  if (count != element_count(shape, location)) {
    fail("the shape ", describe(shape), " does not hold ", count, " values");
  }
  if (elements == nullptr && count > 0) fail("the pointer is null");
  const auto bytes = static_cast<int64_t>(count) * ir::byte_size(to_ir(dtype));
  return stored_tensor(
      {allocate_for_program(device, bytes, [&] { return open(device).upload(elements, bytes); })},
      dtype, shape, device);
}

}  // namespace braze
