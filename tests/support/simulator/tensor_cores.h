// The simulator's tensor cores and asynchronous copies.
//
// Asynchronous work touches shared memory both when it starts and when it is awaited, so anything
// that comes between is a race. So is the use of a sum that is not yet awaited.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "tests/support/simulator/memory.h"

namespace braze::test {

class TensorCores {
 public:
  using RegistersOf = std::function<ir::Bits*(ir::Value)>;

  TensorCores(const ir::Kernel& kernel, SharedMemory& shared, const SharedClock& clock,
              RegistersOf registers)
      : kernel_(kernel), shared_(shared), clock_(clock), registers_(std::move(registers)) {}

  // One thread's part of a kCopyAsync.
  void start_copy(int thread, int64_t chunk, const std::array<ir::Bits, 4>& words);
  // An instruction of CodeKind::kMatrix, in the block's first `threads`.
  void run(ir::Value value, int threads);
  void check_is_awaited(ir::Value variable) const;
  void end_block();

 private:
  struct Copy {
    int thread;
    int64_t chunk;
    std::array<ir::Bits, 4> words;
  };
  struct Products {
    std::vector<Touch> reads;
    std::vector<ir::Value> sums;
  };
  using Row = std::array<float, 32>;  // along the depth
  using Matrix = std::vector<Row>;

  void write(const Copy& copy, ir::Bits noise);
  void load_matrices(ir::Value value);
  Matrix from_registers(absl::Span<const ir::Value> pairs, int first, ir::DType type);
  Matrix from_tile(ir::Value chunk, int first, int rows, bool is_transposed, int panel_chunks,
                   ir::DType type);
  void add_product(absl::Span<const Row> a, const Matrix& b, ir::DType type,
                   absl::Span<const ir::Value> sums, int first, bool overwrites);
  void multiply_async(const ir::Instruction& product, int threads);

  const ir::Kernel& kernel_;
  SharedMemory& shared_;
  const SharedClock& clock_;
  RegistersOf registers_;
  // The last of each is not yet committed.
  std::deque<std::vector<Copy>> copies_ = decltype(copies_)(1);
  std::deque<Products> products_ = decltype(products_)(1);
};

}  // namespace braze::test
