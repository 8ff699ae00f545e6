// Checks and times sorting on the default device. versus_torch.py reads the output.
#include "timing.h"

namespace {

using namespace braze;

constexpr int kTopK = 50;

// An order in which each element is larger than the last, or equal and from further on, is the one.
bool is_sorted_right(const Tensor& x) {
  const Tensor order = argsort(x).eval();
  const Tensor sorted = sort(x).eval();
  const Tensor earlier = sorted[{ellipsis, slice(none, -1)}];
  const Tensor later = sorted[{ellipsis, slice(1, none)}];
  return all(take_along_axis(x, order) == sorted).item<bool>() &&
         all(earlier < later || (earlier == later && diff(order) > 0)).item<bool>();
}

bool check_and_time(DType dtype, const Shape& shape) {
  Generator random(1);
  const Tensor x = (isdtype(dtype, "integral") ? random.integers(0, 1 << 30, shape, dtype)
                                               : random.normal(shape, dtype))
                       .eval();
  if (!is_sorted_right(x)) return false;
  bench::print_time("sort", x, [&] { return Tensors{sort(x)}; });
  bench::print_time("argsort", x, [&] { return Tensors{argsort(x)}; });
  if (dtype != DType::f32 || shape[-1] < 1000) return true;
  const auto largest = [&] {
    auto [values, indices] = topk(x, kTopK);
    return Tensors{values, indices};
  };
  const Tensor expected = argsort(x, -1, SortOrder::descending)[{ellipsis, slice(none, kTopK)}];
  if (!all(largest()[1] == expected).item<bool>()) return false;
  bench::print_time("topk", x, largest);
  return true;
}

}  // namespace

int main() {
  using enum DType;
  const std::vector<std::pair<DType, Shape>> cases = {
      {f32, {10'000}},      {f32, {1 << 20}},     {f32, {1 << 24}},      {f32, {1 << 26}},
      {bf16, {1 << 24}},    {f64, {1 << 24}},     {i32, {1 << 24}},      {i64, {1 << 24}},
      {f32, {500'000, 16}}, {f32, {200'000, 64}}, {f32, {100'000, 128}}, {f32, {10'000, 1000}},
      {f32, {4096, 4096}},  {f32, {2000, 5000}},  {f32, {512, 50'257}}};
  try {
    for (const auto& [dtype, shape] : cases) {
      if (check_and_time(dtype, shape)) continue;
      std::cerr << "The result for " << dtype << shape << " is wrong.\n";
      return 1;
    }
  } catch (const Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
