// Runs one test body on every device:
//
//   BRAZE_DEVICE_SUITE(Softmax);
//
//   TEST_P(Softmax, RowsSumToOne) {
//     const Tensor x = input({3, 100});
//     EXPECT_THAT(sum(exp(x), -1), MatchesReference());
//     EXPECT_THAT(tensor<float>({1, 2}) * 2, HasValues<float>({2, 4}));
//   }
//
// The cases end in /cpu, /cuda and /opencl. Without a GPU the second is skipped, or fails if
// BRAZE_DEVICE asks for one. The third runs only if BRAZE_DEVICE is opencl. Functions that create
// tensors need `device()`.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "braze/braze.h"
#include "braze/control.h"
#include "ir/dtype.h"
#include "tests/support/matchers.h"

namespace braze::test {

// For SetUp(). Without a GPU the test is skipped, or fails if BRAZE_DEVICE asks for one.
void require_gpu();
// The same, but it is skipped unless BRAZE_DEVICE asks for OpenCL.
void require_opencl();

class DeviceTest : public ::testing::TestWithParam<Device> {
 public:
  static std::string case_name(const ::testing::TestParamInfo<Device>& info);

 protected:
  void SetUp() override;

  [[nodiscard]] static Device device() { return GetParam(); }
  [[nodiscard]] static bool on_gpu() { return device() != Device::cpu(); }

  [[nodiscard]] static std::string device_name() { return case_name({device(), 0}); }  // "cuda"
  [[nodiscard]] static bool on_cuda() { return device() == Device::cuda(); }
  [[nodiscard]] static bool on_opencl() { return device() == Device::opencl(); }

  // For SetUp(), in suites that share memory with the caller.
  static void require_addresses() {
    if (on_opencl()) GTEST_SKIP() << "its memory has no addresses";
  }

  // A stored tensor of seeded data, different in each call. Floats are in [-2, 2), signed integers
  // in [-100, 100) and unsigned ones in [0, 200).
  Tensor input(const Shape& shape, DType dtype = DType::f32);
  // The same in [low, high), before rounding to the dtype.
  Tensor input(const Shape& shape, DType dtype, double low, double high);

  template <Number V>
  static Tensor tensor(std::initializer_list<V> values) {
    return asarray(values, device());
  }
  template <Number V>
  static Tensor tensor(std::initializer_list<V> values, const Shape& shape) {
    return asarray(values, shape, device());
  }

 private:
  uint64_t inputs_made_ = 0;
};

// From the IR's table, so that a new dtype is tested without being asked for.
inline std::vector<DType> dtypes_where(bool (*holds)(ir::DType)) {
  std::vector<DType> dtypes;
  for (const ir::DTypeInfo& info : ir::kDTypes) {
    if (holds(info.dtype)) dtypes.push_back(static_cast<DType>(info.dtype));
  }
  return dtypes;
}
inline const std::vector<DType> kRealDTypes =
    dtypes_where([](ir::DType dtype) { return !ir::is_complex(dtype); });
inline const std::vector<DType> kComplexDTypes = dtypes_where(ir::is_complex);
inline const std::vector<DType> kFloatDTypes = dtypes_where(ir::is_float);
inline const std::vector<DType> kFloat8DTypes = dtypes_where(ir::is_float8);
// Those that libraries multiply.
inline const std::vector<DType> kProductDTypes =
    dtypes_where([](ir::DType dtype) { return ir::is_float(dtype) && !ir::is_float8(dtype); });

// A stored tensor with these bits for elements. It launches no kernel, whatever the dtype.
Tensor from_bits(const std::vector<uint64_t>& elements, const Shape& shape, DType dtype,
                 Device device);

}  // namespace braze::test

// Runs the tests of a fixture derived from DeviceTest on each device.
#define BRAZE_ON_EVERY_DEVICE(Suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                           \
                           ::testing::Values(::braze::Device::cpu(), ::braze::Device::cuda(), \
                                             ::braze::Device::opencl()),                      \
                           ::braze::test::DeviceTest::case_name)

// The same for a suite that needs no fixture of its own.
// NOLINTBEGIN(bugprone-macro-parentheses): a class's name.
#define BRAZE_DEVICE_SUITE(Suite)                    \
  class Suite : public ::braze::test::DeviceTest {}; \
  BRAZE_ON_EVERY_DEVICE(Suite)
// NOLINTEND(bugprone-macro-parentheses)
