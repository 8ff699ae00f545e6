#include "tests/support/device_test.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <string_view>

#include "frontend/device/transfer.h"
#include "frontend/trace/trace.h"
#include "tests/support/reference/reference.h"

namespace braze::test {

std::string DeviceTest::case_name(const ::testing::TestParamInfo<Device>& info) {
  return info.param == Device::cpu() ? "cpu" : info.param == Device::cuda() ? "cuda" : "opencl";
}

void require_gpu() {
  if (std::ranges::count(available_devices(), Device::cuda()) > 0) return;
  const char* wanted = std::getenv("BRAZE_DEVICE");
  if (wanted != nullptr && std::string_view(wanted).starts_with("cuda")) {
    FAIL() << "BRAZE_DEVICE asks for a GPU, and there is none";
  }
  GTEST_SKIP() << "no GPU";
}

void require_opencl() {
  const char* wanted = std::getenv("BRAZE_DEVICE");
  if (wanted == nullptr || !std::string_view(wanted).starts_with("opencl"))
    GTEST_SKIP() << "BRAZE_DEVICE is not opencl";
  ASSERT_FALSE(opencl_devices().empty()) << "BRAZE_DEVICE asks for OpenCL, and there is no device";
}

void DeviceTest::SetUp() {
  if (on_cuda()) require_gpu();
  if (on_opencl()) require_opencl();
}

Tensor DeviceTest::input(const Shape& shape, DType dtype) {
  const ir::DType type = frontend::to_ir(dtype);
  if (ir::is_inexact(type)) return input(shape, dtype, -2, 2);
  if (ir::is_signed_integer(type)) return input(shape, dtype, -100, 100);
  return input(shape, dtype, 0, dtype == DType::boolean ? 2 : 200);
}

Tensor DeviceTest::input(const Shape& shape, DType dtype, double low, double high) {
  const ir::DType type = frontend::to_ir(dtype);
  if (ir::is_complex(type)) {
    const std::vector<std::byte> parts = frontend::read_bytes(
        input({ir::product(frontend::extents(shape)), 2}, frontend::part_dtype(dtype), low, high));
    return detail::upload(parts.data(), parts.size() / ir::byte_size(type), dtype, shape, device(),
                          Location::current());
  }
  std::mt19937_64 random(++inputs_made_);
  std::vector<uint64_t> elements(ir::product(frontend::extents(shape)));
  for (uint64_t& element : elements) {
    const double value = low + (high - low) * static_cast<double>(random() >> 11) * 0x1p-53;
    element = ir::from_double(ir::is_float(type) ? value : std::floor(value), type);
  }
  return from_bits(elements, shape, dtype, device());
}

Tensor from_bits(const std::vector<uint64_t>& elements, const Shape& shape, DType dtype,
                 Device device) {
  const Array array{{frontend::to_ir(dtype), frontend::dims(shape)}, elements};
  return detail::upload(array.bytes().data(), elements.size(), dtype, shape, device,
                        Location::current());
}

}  // namespace braze::test
