// The products of one step, as the list of matrices that a BLAS takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/library.h"
#include "runtime/library_call.h"

namespace braze::runtime {

struct GemmMatrices {
  std::byte* a;
  std::byte* b;
  std::byte* addend;  // the result, if there is none
  std::byte* result;
};

// One node's part in one run.
struct GemmArguments {
  GemmMatrices first;
  std::byte* bias;
  double alpha;
  double beta;  // 0 without an addend
};

class GemmBatch {
 public:
  // A run of batches, with its strides in bytes.
  struct Level {
    int64_t count;
    int64_t a;
    int64_t b;
    int64_t addend;
    int64_t result;
  };

  // What every product has in common. The result is dense.
  struct Shape {
    int64_t m = 0;
    int64_t n = 0;
    int64_t k = 0;
    ir::MatrixOrder a;
    ir::MatrixOrder b;
    int64_t addend_leading = 0;
    ir::DType input = ir::DType::kF32;
    ir::DType output = ir::DType::kF32;
    std::vector<Level> levels;  // of each node, outermost first
    int64_t per_node = 1;       // products
  };

  GemmBatch(const ir::Plan& plan, const ir::Step& step);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const ir::Gemm& first_node() const { return gemms_.front(); }
  [[nodiscard]] int64_t node_count() const { return std::ssize(gemms_); }

  [[nodiscard]] std::vector<GemmArguments> arguments(const CallFrame& frame) const;
  // The matrices of a node's product number `index`.
  [[nodiscard]] GemmMatrices locate(GemmMatrices first, int64_t index) const;

 private:
  void fix_places(const ir::Plan& plan);
  bool merge_into_rows(const ir::BatchLevel& level);

  const ir::Step& step_;
  // Of each node, if none has more than two operands or reads a scalar. A run then only adds.
  struct Fixed {
    ir::Place a, b, result;
    double alpha;
  };
  std::vector<Fixed> fixed_;
  std::vector<ir::Gemm> gemms_;
  Shape shape_;
};

}  // namespace braze::runtime
