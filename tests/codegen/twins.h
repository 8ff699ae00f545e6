// Kernels of arithmetic instructions, the graphs that mean the same, and operands to try them on.
#pragma once

#include <optional>
#include <vector>

#include "tests/codegen/backend_fixture.h"
#include "tests/support/reference/reference.h"

namespace braze::test {

inline constexpr int64_t kSampleCount = 32;
inline constexpr int64_t kPairCount = kSampleCount * kSampleCount;

// Two arrays that between them hold every pair of awkward values.
std::vector<Elements> awkward_pairs(ir::DType dtype);
// Half of them have any magnitude, and half lie where the maths functions change.
Elements random_elements(ir::DType dtype, int64_t count, uint64_t seed);

Array array_of(ir::DType dtype, const Elements& elements);

std::vector<ir::Op> maths_functions();

// A kernel and a graph that apply the same operations to some arrays.
class Twins {
 public:
  Twins(ir::DType dtype, int threads, std::vector<Elements> operands);

  struct Pair {
    ir::Value value;
    ir::NodeId node;
  };

  // Adds nothing, and gives nothing, if a kernel may not hold this instruction.
  std::optional<Pair> apply(ir::Op op, ir::DType result, const std::vector<Pair>& operands);
  // An intermediate value, which a compiler is free to merge into its user.
  Pair unstored(ir::Op op, ir::DType result, const std::vector<Pair>& operands);
  Pair constant(ir::Bits bits, ir::DType dtype);

  [[nodiscard]] int64_t blocks() const { return std::ssize(arguments[0]) / builder.kernel.threads; }

  // Compares the results in `arguments` with the graph's, or with those of another run.
  void expect_agreement() const;
  void expect_same_bits(const std::vector<Elements>& other_arguments) const;

  KernelBuilder builder;
  std::vector<Elements> arguments;
  std::vector<Pair> inputs;

 private:
  [[nodiscard]] Array result(size_t output, const std::vector<Elements>& among) const;
  [[nodiscard]] std::string describe(size_t output) const;

  ir::Value position_;
  ir::Graph graph_;
  std::vector<Array> parameters_;
};

// To the first two inputs.
void apply_every_operation(Twins& twins, ir::DType dtype);

}  // namespace braze::test
