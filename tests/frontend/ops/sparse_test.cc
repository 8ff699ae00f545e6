#include "braze/sparse.h"

#include <numeric>

#include "tests/support/device_test.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace braze::test {
namespace {

using namespace dtypes;
using sparse::Csr;
using sparse::segment_sum;
using ::testing::HasSubstr;

class SparseMatrices : public DeviceTest {
 protected:
  static Tensor offsets_of(std::vector<int> lengths) {
    lengths.insert(lengths.begin(), 0);
    std::partial_sum(lengths.begin(), lengths.end(), lengths.begin());
    return asarray(lengths, device());
  }

  Csr matrix(const std::vector<int>& lengths, int64_t columns, DType dtype = f32) {
    const int count = std::reduce(lengths.begin(), lengths.end());
    return {offsets_of(lengths),
            input({count}, i32, 0, static_cast<double>(columns)),
            input({count}, dtype),
            {std::ssize(lengths), columns}};
  }

  static std::vector<int> uneven(int rows, int longest) {
    std::vector<int> lengths(rows);
    for (int row = 0; row < rows; ++row) lengths[row] = row * 7 % (longest + 1);
    return lengths;
  }

  static std::string error_of_reading(const Tensor& x) {
    return error_of([&] { (void)x.to_vector<double>(); });
  }
};
BRAZE_ON_EVERY_DEVICE(SparseMatrices);

TEST_P(SparseMatrices, MultiplyVectorsAndMatrices) {
  for (const int longest : {4, 30, 300}) {
    const Csr a = matrix(uneven(70, longest), 50);
    EXPECT_THAT(sparse::matmul(a, input({50})), MatchesReference());
    EXPECT_THAT(sparse::matmul(a, input({50, longest == 30 ? 3 : 40})), MatchesReference());
  }
  for (const DType dtype : {bf16, f64, i32, c64})
    EXPECT_THAT(sparse::matmul(matrix(uneven(20, 20), 9, dtype), input({9}, dtype)),
                MatchesReference());
}

TEST_P(SparseMatrices, AProductFusesWithItsNeighbours) {
  const Tensor x = input({40});
  const Tensor y = tanh(sparse::matmul(matrix(uneven(40, 30), 40), x * 2) - x);
  EXPECT_EQ(explain({y}, "sm_90").kernel_count(), 1);
  EXPECT_THAT(y, MatchesReference());
  EXPECT_THAT(vecdot(x, sparse::matmul(matrix(uneven(40, 2), 40), x)), MatchesReference());
}

TEST_P(SparseMatrices, TheTermsOfOneSegmentMayReadItsSum) {
  const Tensor x = input({100, 3});
  const Tensor whole = tensor({0, 100});
  EXPECT_THAT(segment_sum(square(x - segment_sum(x, whole) / 100), whole), MatchesReference());
}

TEST_P(SparseMatrices, SumsOfOneSizeAndTwoShapesMayBeAdded) {
  const Tensor wide = segment_sum(input({30, 6}), offsets_of({3, 0, 20, 7}));
  const Tensor tall = segment_sum(input({30, 4}), offsets_of({1, 9, 0, 5, 5, 10}));
  const Tensor flat = segment_sum(input({60}, f64), offsets_of(uneven(24, 4)));
  EXPECT_THAT(reshape(wide, {24}) + reshape(tall, {24}) + flat, MatchesReference());
}

// Integers show a term that is lost or counted twice.
TEST_P(SparseMatrices, AFewLongSegmentsAreCutIntoPieces) {
  std::vector<int> lengths = uneven(30'000, 4);
  lengths[0] = 64;
  lengths[5] = 150'001;
  lengths[6] = 700;
  lengths.back() = 20'000;
  const Tensor offsets = offsets_of(lengths) + 3;
  const Tensor terms = input({offsets[-1].item<int>() + 2000}, i32);
  EXPECT_THAT(segment_sum(terms, offsets), MatchesReference());
  // The sums of the two parts share the bounds of their pieces.
  EXPECT_THAT(sparse::matmul(matrix({20'000}, 5, c64), input({5, 2})), MatchesReference());
}

TEST_P(SparseMatrices, BadOffsetsAndColumnsAreErrors) {
  constexpr int kHuge = std::numeric_limits<int>::max();
  for (const Tensor& offsets :
       {tensor({0, 5, 4, 9}), tensor({-1, 2, 3, 4}), tensor({0, 1, 2, 3001}),
        tensor({0, kHuge, -kHuge, 3}), tensor<int64_t>({0, 1, 2, (int64_t{1} << 32) + 3})}) {
    const Csr a{offsets, input({3000}, i32, 0, 4), input({3000}), {3, 4}};
    EXPECT_THAT(segment_sum(a.values, offsets), MatchesReference());
    for (const Tensor& result : {sparse::matmul(a, input({4})), to_dense(a), transpose(a).values})
      EXPECT_THAT(error_of_reading(result), HasSubstr("an offset is"));
  }
  for (const int column : {-1, 4}) {
    const Csr a{tensor({0, 2}), tensor({1, column}), input({2}), {1, 4}};
    for (const Tensor& result : {sparse::matmul(a, input({4})), to_dense(a), transpose(a).values})
      EXPECT_THAT(error_of_reading(result), HasSubstr("a column or an offset is out of range"));
    EXPECT_REFUSED(sparse::from_coo(tensor({0, 0}), a.columns, a.values, a.shape),
                   "a column is out of range");
  }
  const Csr a = matrix({1, 2}, 3);
  EXPECT_REFUSED(sparse::matmul(a, input({4})), "of shape [2,3] by f32[4]");
  EXPECT_REFUSED(to_dense(Csr{a.offsets, a.columns, a.values, {3, 3}}), "one more offset");
  EXPECT_REFUSED(segment_sum(a.values, a.values), "a vector of integers");
}

TEST_P(SparseMatrices, EntriesOutsideEveryRowDoNotCount) {
  const Csr a{tensor({1, 2, 3}), tensor({9, 1, 0, -5}), tensor<float>({kNan, 2, 3, kNan}), {2, 2}};
  EXPECT_THAT(sparse::matmul(a, tensor<float>({1, 10})), HasValues<float>({20, 3}));
  const auto total = [&](const Tensors& x) { return sum(sparse::matmul(a, x[0])); };
  EXPECT_THAT(grad(total, {input({2})})[0], HasValues<float>({3, 2}));
  EXPECT_THAT(to_dense(a), HasValues<float>({0, 2, 3, 0}));
  EXPECT_THAT(to_dense(transpose(a)), HasValues<float>({0, 3, 2, 0}));
}

TEST_P(SparseMatrices, AFileIsCheckedAsItIsLoaded) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/a.npz";
  const auto load_with = [&](const std::string& name, const Tensor& array) {
    NamedTensors arrays = {{"format", tensor<uint8_t>({'c', 's', 'r'})},
                           {"shape", tensor({2, 3})},
                           {"indptr", tensor({0, 1, 2})},
                           {"indices", tensor({2, 0, 9})},
                           {"data", tensor<float>({1, 2, 3})}};
    arrays[name] = array;
    save_all(path, arrays);
    return sparse::load_npz(path, device());
  };
  EXPECT_THAT(to_dense(load_with("shape", tensor({2, 3}))), HasValues<float>({0, 0, 1, 2, 0, 0}));
  EXPECT_REFUSED(load_with("shape", tensor({3, 3})), "a.npz: the lengths of 'indptr'");
  EXPECT_REFUSED(load_with("shape", tensor<float>({2, 3})), "a.npz: 'shape' is f32[2]");
  EXPECT_REFUSED(load_with("indptr", tensor({0, 2, 1})), "a.npz: an offset is below");
  EXPECT_REFUSED(load_with("indptr", tensor({0, 1, 3})), "a.npz: an index is out of range");
}

TEST_P(SparseMatrices, MayHaveNoEntries) {
  const Csr a = sparse::from_dense(zeros({3, 2}, f32, device()));
  EXPECT_THAT(sparse::matmul(a, input({2})), HasValues<float>({0, 0, 0}));
  EXPECT_THAT(to_dense(transpose(a)), HasValues<float>({0, 0, 0, 0, 0, 0}));
  EXPECT_THAT(sparse::matmul(sparse::from_dense(input({2, 0})), input({0})),
              HasValues<float>({0, 0}));
}

}  // namespace
}  // namespace braze::test
