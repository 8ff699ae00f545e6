// The caller's memory and streams. examples/cuda/ captures a program into a CUDA graph.
#include <dlfcn.h>
#include <dlpack/dlpack.h>

#include <numeric>
#include <thread>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class Interop : public DeviceTest {
 protected:
  void SetUp() override {
    require_addresses();
    DeviceTest::SetUp();
  }
  void TearDown() override {
    for (DLManagedTensor* managed : exported_) managed->deleter(managed);
  }

  // Memory on the device that stands for the caller's, and starts as a copy of `x`.
  template <class V>
  V* callers(const Tensor& x) {
    return static_cast<V*>(exported_.emplace_back(to_dlpack(x))->dl_tensor.data);
  }

 private:
  std::vector<DLManagedTensor*> exported_;
};
BRAZE_ON_EVERY_DEVICE(Interop);

auto is_refused(const char* reason) { return ThrowsMessage<Error>(HasSubstr(reason)); }

TEST_P(Interop, BorrowedMemoryIsReadWhereItIsAndNeverOverwritten) {
  int* memory = callers<int>(arange(1001, i32, device()));
  const int64_t in_use = stats(device()).bytes_in_use;
  Tensor x = borrow(memory + 1, {1000}, device());
  EXPECT_EQ(stats(device()).bytes_in_use, in_use);
  x *= 2;
  x.set(0, -1);
  EXPECT_EQ(sum(x.eval()).item<int>(), 1000 * 1001 - 3);
  EXPECT_THAT(borrow(memory, {1001}, device()), HasBitsOf(arange(1001, i32, device())));
}

TEST_P(Interop, ResultsGoToTheCallersMemoryAndNoFurther) {
  float* memory = callers<float>(arange(12, f32, device()));
  const Tensor a = borrow(memory + 1, {2, 2}, device());
  const Tensor b = borrow(memory + 5, {2, 2}, device());
  const Tensor before = reshape(a, {4}).eval();
  eval_into({a, b}, {b.T(), a});
  eval_into({borrow(memory + 9, {}, device())}, {sum(a)});
  EXPECT_THAT(borrow(memory, {12}, device()).to_vector<float>(),
              ElementsAre(0, 5, 7, 6, 8, 1, 2, 3, 4, 26, 10, 11));
  EXPECT_THAT(before.to_vector<float>(), ElementsAre(1, 2, 3, 4));
}

TEST_P(Interop, WritingALossEachStepDoesNotRecomputeTheState) {
  const Tensor loss = borrow(callers<int>(tensor<int>({0})), {}, device());
  const auto loaded = [] {
    return stats(device()).kernels_compiled + stats(device()).disk_cache_hits;
  };
  Tensor state = tensor<int>({0, 1});
  int64_t kernels = 0;
  for (int step = 1; step <= 40; ++step) {
    if (step == 8) kernels = loaded();
    state = state + 3;
    eval_into({loss}, {max(state)});
    ASSERT_EQ(loss.item<int>(), 3 * step + 1);
  }
  EXPECT_EQ(loaded(), kernels);
}

TEST_P(Interop, RoundTripsBuildNoChain) {
  Tensor x = tensor<int>({5});
  for (int i = 0; i < 100'000; ++i) x = from_dlpack(to_dlpack(x));
  EXPECT_EQ(x.item<int>(), 5);
}

TEST_P(Interop, BadPointersAndDestinationsAreRefused) {
  float* memory = callers<float>(zeros({8}, f32, device()));
  const Tensor x = input({4});
  const Tensor low = borrow(memory, {4}, device());
  const auto into = [&](const Tensors& to) {
    return [&, to] { eval_into(to, Tensors(to.size(), x)); };
  };
  EXPECT_THAT(into({x}), is_refused("borrow()"));
  EXPECT_THAT(into({borrow(static_cast<const float*>(memory), {4}, device())}),
              is_refused("non-const"));
  EXPECT_THAT(into({borrow(memory, {5}, device())}), is_refused("f32[5]"));
  EXPECT_THAT(into({low, borrow(memory + 3, {4}, device())}), is_refused("overlap"));
  EXPECT_THAT(low.to_vector<float>(), Each(0));
  EXPECT_THAT([&] { eval_into({low}, {take(x, tensor<int>({0, 1, 2, 4}))}); },
              is_refused("out of range"));
  EXPECT_THAT([&] { return borrow(static_cast<float*>(nullptr), {1}, device()); },
              is_refused("null"));
  EXPECT_THAT([&] { return borrow(memory + 1, f64, {1}, device()); }, is_refused("aligned"));
  float on_host = 0;
  if (on_gpu()) {
    EXPECT_THAT([&] { return borrow(&on_host, {}, device()); }, is_refused("not to memory of"));
  }
}

TEST_P(Interop, ABoundProgramRunsInPlaceAndAllocatesNothing) {
  Generator random(2);
  const Tensor state = borrow(callers<float>(zeros({5000}, f32, device())), {5000}, device());
  const Tensor total = borrow(callers<float>(zeros({}, f32, device())), {}, device());
  const Tensor noise = borrow(callers<float>(zeros({3}, f32, device())), {3}, device());
  const auto f = [&](const Tensors& in) {
    return Tensors{roll(in[0], 1) + 1, sum(in[0]), random.uniform({3}, f32, device())};
  };
  const BoundProgram bound = compile(f, {state}).bind({state}, {state, total, noise});
  Generator same(2);
  for (int step = 0; step < 12; ++step) {
    reset_peak_bytes(device());
    bound.run();
    EXPECT_EQ(stats(device()).peak_bytes, stats(device()).bytes_in_use);
    EXPECT_EQ(total.item<int>(), 5000 * step);
    EXPECT_THAT(noise, HasBitsOf(same.uniform({3}, f32, device())));
  }
  EXPECT_THAT(random.uniform({3}, f32, device()), Not(HasBitsOf(same.uniform({3}, f32, device()))));
}

TEST_P(Interop, ABoundProgramReportsABadIndexOnce) {
  const Tensor ids = borrow(callers<int>(tensor<int>({7})), {1}, device());
  const Tensor table = tensor<int>({1, 0});
  const BoundProgram bound =
      compile([&](const Tensors& in) { return Tensors{take(table, in[0])}; }, {ids})
          .bind({ids}, {ids});
  bound.run();
  EXPECT_THAT([&] { bound.check(); }, is_refused("take: an index is out of range"));
  bound.run();
  bound.check();
  EXPECT_EQ(ids.item<int>(), 0);
}

TEST_P(Interop, EveryDTypeGoesThroughDlpackAndBack) {
  for (const DType dtype : kRealDTypes) {
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3, 1, 5}}) {
      const Tensor x = input(shape, dtype);
      DLManagedTensor* managed = to_dlpack(x);
      EXPECT_EQ(managed->dl_tensor.dtype.code == 6, dtype == boolean);
      EXPECT_THAT(from_dlpack(managed), HasBitsOf(x));
    }
  }
}

TEST_P(Interop, AnExportedBufferIsNotOverwrittenAndOutlivesItsTensor) {
  Tensor x = tensor<int>({1, 2});
  const int* memory = callers<int>(x);
  x += 5;
  x.eval();
  EXPECT_THAT(borrow(memory, {2}, device()).to_vector<int>(), ElementsAre(1, 2));
}

TEST_P(Interop, ImportsMayHaveAnyStridesAndAreDeletedOnce) {
  std::array<int64_t, 2> shape = {2, 3};
  std::array<int64_t, 2> strides{};
  int deleted = 0;
  DLManagedTensor managed = {
      .dl_tensor = {.data = callers<int>(arange(20, i32, device())),
                    .device = {on_gpu() ? kDLCUDA : kDLCPU, 0},
                    .ndim = 2,
                    .dtype = {kDLInt, 32, 1},
                    .shape = shape.data(),
                    .strides = strides.data(),
                    .byte_offset = 10 * sizeof(int)},
      .manager_ctx = &deleted,
      .deleter = [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  for (const auto& [down, across] : {std::pair{3, 1}, {1, 2}, {5, 2}, {-4, -1}, {0, 1}}) {
    strides = {down, across};
    Tensor doubled = from_dlpack(&managed) * 2;
    EXPECT_EQ(deleted, 0);
    EXPECT_THAT(
        doubled,
        HasBitsOf((tensor<int>({0, down}, {2, 1}) + arange(3, i32, device()) * across + 10) * 2));
    doubled = Tensor();
    EXPECT_EQ(std::exchange(deleted, 0), 1);
  }
  managed.dl_tensor.dtype.code = kDLComplex;
  EXPECT_THAT([&] { return from_dlpack(&managed); }, is_refused("type code 5"));
  EXPECT_EQ(deleted, 0);
}

// It lasts as long as the process.
CUstream_st* new_stream() {
  static const auto kCreate = reinterpret_cast<int (*)(CUstream_st**, unsigned)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamCreate"));
  synchronize(Device::cuda());  // leaves the context current
  CUstream_st* stream = nullptr;
  EXPECT_EQ(kCreate(&stream, /*CU_STREAM_NON_BLOCKING*/ 1), 0);
  return stream;
}

TEST_P(Interop, WorkKeepsItsOrderAcrossStreams) {
  if (!on_gpu()) {
    EXPECT_THAT([] { const ScopedStream scope(nullptr, device()); }, is_refused("needs a GPU"));
    return;
  }
  const Tensor large = ones({4096, 4096}, f32, device()).eval();
  const auto fill = [](int value) { return full({3}, value, i32, device()); };
  for (int round = 0; round < 3; ++round) {
    Tensor slow;
    {
      const ScopedStream scope(new_stream(), device());
      slow = matmul(large, large).eval();
      fill(1).eval();
    }
    const ScopedStream scope(nullptr, device());
    const Tensor reusing = fill(2).eval();
    EXPECT_EQ(min(slow).item<int>(), 4096);
    EXPECT_THAT(reusing.to_vector<int>(), Each(2));
  }
}

TEST_P(Interop, ThreadsMayEachHaveAStream) {
  const Tensor a = ones({40, 40}, f32, device());
  std::vector<std::jthread> threads;
  for (const int k : {1, 2}) {
    threads.emplace_back([&, k] {
      std::optional<ScopedStream> scope;
      if (on_gpu()) scope.emplace(new_stream(), device());
      for (int i = 0; i < 1000; ++i) ASSERT_EQ(sum(matmul(a * k, a)).item<int>(), 64000 * k);
    });
  }
}

}  // namespace
}  // namespace braze::test
