// The tests of the suite EachRank pass in a group of any size, on the default device. Alone they
// run like any other, and launching_test.cc runs them under mpirun. The suite AsRank has programs
// that only the other tests start.
#pragma once

#include <complex>
#include <numeric>
#include <random>

#include "braze/distributed.h"
#include "braze/transforms.h"
#include "tests/support/errors.h"
#include "tests/support/shell.h"

namespace braze::test {

using namespace distributed;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

inline int rank() { return world().rank(); }
inline int ranks() { return world().size(); }

// Small whole numbers, whose sums are exact in any order. Every rank can make every rank's.
inline Tensor values_of(int owner, const Shape& shape, DType dtype = DType::f32) {
  std::minstd_rand random(owner + 1);
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  for (float& value : values) value = static_cast<float>(random() / 16 % 4);
  return asarray(values, shape, world().device()).astype(dtype);
}

inline Tensors each_rank(const std::function<Tensor(int)>& make) {
  Tensors all;
  all.reserve(ranks());
  for (int owner = 0; owner < ranks(); ++owner) all.push_back(make(owner));
  return all;
}

inline Tensor summed(const std::function<Tensor(int)>& make) {
  const Tensors all = each_rank(make);
  return sum(stack(all), 0).astype(all[0].dtype());
}

// What shard() gives that rank.
inline Tensor part_of(int owner, const Tensor& x, int axis) {
  const int64_t length = x.shape()[axis];
  const auto start = [&](int64_t r) {
    return r * (length / ranks()) + std::min(r, length % ranks());
  };
  return moveaxis(moveaxis(x, axis, 0)[slice(start(owner), start(owner + 1))], 0, axis);
}

// The start of a command. A job that hangs ends with the status 124. MPI never frees some memory.
inline std::string mpirun(int count, const std::string& options = "") {
  return absl::StrCat(
      "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 timeout 300 mpirun --allow-run-as-root "
      "--oversubscribe --bind-to none --mca oob_tcp_if_include lo --mca btl self,vader --mca pml "
      "ob1 ",
      options, " -n ", count, " ");
}

inline std::string as_rank(const std::string& program) {
  return absl::StrCat(own_program().string(),
                      " --gtest_also_run_disabled_tests --gtest_filter=AsRank.DISABLED_", program,
                      " 2>&1");
}

}  // namespace braze::test
