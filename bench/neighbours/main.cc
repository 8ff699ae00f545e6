// Looks for cliffs: times families of similar programs on the default device, and marks with a star
// each one whose time for its work is over 1.5 times that of its neighbour, or under two thirds.
//
//   neighbours_bench [FAMILY...]
#include <tbb/parallel_for.h>

#include <iostream>
#include <set>

#include "absl/strings/str_format.h"
#include "bench/measure.h"
#include "bench/neighbours/families.h"

using namespace braze;

namespace {

constexpr double kCliff = 1.5;
constexpr int64_t kCheckedParts = 8;

struct Prepared {
  Tensors inputs;
  Program program;
  double work = 0;
  std::string failure;
};

double bytes_of(const Tensor& x) {
  const int bits = isdtype(x.dtype(), "integral") ? iinfo(x.dtype()).bits : finfo(x.dtype()).bits;
  return static_cast<double>(x.size()) * bits / 8;
}

Tensor last_parts(const Tensor& x, int axis) {
  if (axis < 0) return x;
  return moveaxis(moveaxis(x, axis, 0)[slice(-kCheckedParts, none)], 0, axis);
}

// The reference is the CPU's result in f64.
void check(const bench::Neighbour& member, Tensors inputs, const Tensor& result) {
  const double tolerance = inputs[0].dtype() == DType::bf16 ? 2e-2 : 1e-3;
  inputs[0] = last_parts(inputs[0], member.independent_axis);
  for (Tensor& input : inputs) {
    input = input.to(Device::cpu());
    if (!isdtype(input.dtype(), "integral")) input = input.astype(DType::f64);
  }
  const Tensor exact = member.compute(inputs).to(result.device()).astype(DType::f64);
  const Tensor error = linalg::vector_norm(last_parts(result, member.independent_axis) - exact) /
                       linalg::vector_norm(exact);
  if (!(error.item<double>() <= tolerance))
    throw std::runtime_error(absl::StrFormat("the result is off by %g", error.item<double>()));
}

Prepared prepare(const bench::Neighbour& member) try {
  Generator random(1);
  Prepared prepared{.inputs = member.inputs(random), .work = member.work};
  eval(prepared.inputs);
  prepared.program =
      compile([&](const Tensors& in) { return Tensors{member.compute(in)}; }, prepared.inputs);
  const Tensor result = prepared.program(prepared.inputs)[0];
  check(member, prepared.inputs, result);
  if (member.work > 0) return prepared;
  prepared.work = bytes_of(result);
  for (const Tensor& input : prepared.inputs) prepared.work += bytes_of(input);
  return prepared;
} catch (const std::exception& error) {
  return {.failure = error.what()};
}

// Says whether every result was right.
bool time_family(const bench::Family& family) {
  std::vector<Prepared> all(family.members.size());
  tbb::parallel_for(size_t{0}, all.size(), [&](size_t i) { all[i] = prepare(family.members[i]); });
  std::cout << family.name << ", in microseconds:";
  double neighbour = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    std::cout << "  " << family.members[i].label << "=";
    if (!all[i].failure.empty()) {
      std::cout << "(" << all[i].failure << ")";
      continue;
    }
    const double seconds =
        bench::seconds_per_call([&] { (void)all[i].program(all[i].inputs); },
                                {.device = default_device(), .batch_seconds = 1e-3});
    const double cost = seconds / all[i].work;
    const bool is_cliff = neighbour > 0 && std::max(cost / neighbour, neighbour / cost) > kCliff;
    std::cout << absl::StrFormat("%.0f%s", seconds * 1e6, is_cliff ? "*" : "");
    if (family.is_ladder || neighbour == 0) neighbour = cost;
  }
  std::cout << "\n" << std::flush;
  return std::ranges::all_of(all, &std::string::empty, &Prepared::failure);
}

}  // namespace

int main(int argc, char** argv) try {
  const int64_t elements = default_device() == Device::cpu() ? 1 << 21 : 1 << 25;
  std::vector<bench::Family> families = bench::ladders(elements);
  std::ranges::move(bench::variations(elements), std::back_inserter(families));
  const std::set<std::string> chosen(argv + 1, argv + argc);
  for (const std::string& name : chosen) {
    if (std::ranges::count(families, name, &bench::Family::name) == 0)
      throw std::invalid_argument("there is no family '" + name + "'");
  }
  bool is_right = true;
  for (const bench::Family& family : families) {
    if (chosen.empty() || chosen.contains(family.name)) is_right &= time_family(family);
  }
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "neighbours_bench: " << error.what() << "\n";
  return 1;
}
