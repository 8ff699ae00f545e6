// DLPack's versioned structure, and read-only memory.
#include "frontend/device/dlpack_versioned.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using frontend::kDlReadOnly;
using ::testing::ElementsAre;

class Dlpack : public DeviceTest {
 protected:
  void SetUp() override {
    require_addresses();
    DeviceTest::SetUp();
  }
  void TearDown() override {
    if (memory_ != nullptr) memory_->deleter(memory_);
  }

  // Another library's tensor of 0, 1, 2 and 3.
  DLManagedTensorVersioned* foreign(uint64_t flags) {
    if (memory_ == nullptr) memory_ = to_dlpack(arange(4, DType::i32, device()));
    foreign_ = {
        .version = {1, 3},
        .manager_ctx = &deleted_,
        .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
        .flags = flags,
        .dl_tensor = memory_->dl_tensor};
    return &foreign_;
  }
  [[nodiscard]] const int* address() const { return static_cast<int*>(memory_->dl_tensor.data); }
  [[nodiscard]] Tensor in_memory() const { return borrow(address(), {4}, device()); }

  int deleted_ = 0;

 private:
  DLManagedTensor* memory_ = nullptr;
  DLManagedTensorVersioned foreign_{};
};
BRAZE_ON_EVERY_DEVICE(Dlpack);

TEST_P(Dlpack, EveryDTypeGoesThroughTheVersionedStructureAndBack) {
  for (const DType dtype : kRealDTypes) {
    for (const Shape& shape : {Shape{}, Shape{2, 0}, Shape{2, 3}}) {
      const Tensor x = input(shape, dtype);
      DLManagedTensorVersioned* managed = to_dlpack_versioned(x);
      EXPECT_EQ(managed->version.major, 1);
      EXPECT_EQ(managed->flags, 0);
      EXPECT_THAT(from_dlpack(managed), HasBitsOf(x));
    }
  }
  Tensor x = input({3});
  for (int i = 0; i < 100'000; ++i) x = from_dlpack(to_dlpack_versioned(x));  // builds no chain
}

TEST_P(Dlpack, EightBitFloatsHaveTheCodesOfVersion1Point1) {
  for (const auto& [dtype, code] : {std::pair(DType::f8e4m3, 10), std::pair(DType::f8e5m2, 12)}) {
    DLManagedTensorVersioned* managed = to_dlpack_versioned(input({3}, dtype));
    EXPECT_EQ(managed->version.minor, 1);
    EXPECT_EQ(managed->dl_tensor.dtype.code, code);
    EXPECT_EQ(managed->dl_tensor.dtype.bits, 8);
    managed->deleter(managed);
  }
}

TEST_P(Dlpack, AWritableImportIsSharedAndDeletedOnce) {
  {
    const Tensor x = from_dlpack(foreign(0));
    eval_into({x}, {x + 1});
    EXPECT_THAT(in_memory().to_vector<int>(), ElementsAre(1, 2, 3, 4));
    EXPECT_EQ(deleted_, 0);
  }
  EXPECT_EQ(deleted_, 1);
}

TEST_P(Dlpack, AReadOnlyImportIsNeverWritten) {
  {
    Tensor x = from_dlpack(foreign(kDlReadOnly));
    const Program program = compile([](const Tensors& in) { return Tensors{in[0] + 1}; }, {x});
    EXPECT_REFUSED(eval_into({x}, {x + 1}), "destination 0 is not");
    EXPECT_REFUSED(program.bind({x}, {x}), "destination 0 is not");
    x.set({0}, 9);
    x += 1;
    EXPECT_THAT(x.to_vector<int>(), ElementsAre(10, 2, 3, 4));
  }
  EXPECT_EQ(deleted_, 1);
  EXPECT_THAT(in_memory().to_vector<int>(), ElementsAre(0, 1, 2, 3));
}

TEST_P(Dlpack, AReadOnlyImportMayHaveAnyStrides) {
  DLManagedTensorVersioned* managed = foreign(kDlReadOnly);
  int64_t extent = 2;
  int64_t stride = -2;
  managed->dl_tensor.shape = &extent;
  managed->dl_tensor.strides = &stride;
  managed->dl_tensor.byte_offset = 3 * sizeof(int);
  EXPECT_THAT(from_dlpack(managed).to_vector<int>(), ElementsAre(3, 1));
}

TEST_P(Dlpack, AFlagThatIsAddedToAnExportCounts) {
  DLManagedTensorVersioned* managed = to_dlpack_versioned(from_dlpack(foreign(0)));
  managed->flags |= kDlReadOnly;
  const Tensor x = from_dlpack(managed);
  EXPECT_REFUSED(eval_into({x}, {x + 1}), "destination 0 is not");
}

TEST_P(Dlpack, ReadOnlyMemoryIsExportedWithTheFlagOrAsACopy) {
  foreign(0);
  for (const Tensor& x : {in_memory(), from_dlpack(to_dlpack_versioned(in_memory())),
                          from_dlpack(foreign(kDlReadOnly))}) {
    DLManagedTensorVersioned* flagged = to_dlpack_versioned(x);
    EXPECT_EQ(flagged->flags, kDlReadOnly);
    EXPECT_EQ(flagged->dl_tensor.data, address());
    flagged->deleter(flagged);
    for (const Tensor& view : {x, reshape(x, {2, 2})}) {
      DLManagedTensor* copy = to_dlpack(view);
      EXPECT_NE(copy->dl_tensor.data, address());
      EXPECT_THAT(from_dlpack(copy).to_vector<int>(), ElementsAre(0, 1, 2, 3));
    }
  }
}

TEST_P(Dlpack, ARefusedImportStaysTheCallers) {
  DLManagedTensorVersioned* managed = foreign(kDlReadOnly);
  managed->dl_tensor.ndim = -1;
  EXPECT_REFUSED(from_dlpack(managed), "rank of -1");
  managed->version = {2, 0};
  EXPECT_REFUSED(from_dlpack(managed), "DLPack version 2.0, and Braze reads only version 1.x");
  EXPECT_EQ(deleted_, 0);
  EXPECT_REFUSED(from_dlpack(static_cast<DLManagedTensorVersioned*>(nullptr)), "null");
  EXPECT_REFUSED(from_dlpack(nullptr), "null");
}

}  // namespace
}  // namespace braze::test
