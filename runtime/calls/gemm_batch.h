// The products of one step, as the list of matrices that a BLAS takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/library/library.h"
#include "runtime/calls/library_call.h"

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
  GemmBatch(const GemmBatch&) = delete;
  GemmBatch& operator=(const GemmBatch&) = delete;

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const ir::Gemm& first_node() const { return gemms_.front(); }
  [[nodiscard]] int64_t node_count() const { return std::ssize(gemms_); }

  [[nodiscard]] std::vector<GemmArguments> arguments(const CallFrame& frame) const;
  // The matrices of a node's product number `index`.
  [[nodiscard]] GemmMatrices locate(GemmMatrices first, int64_t index) const;

 private:
  // Where a matrix starts. Without a buffer it is absent.
  struct Start {
    int buffer = -1;
    int element_bytes = 0;
    int64_t offset = 0;
    const ir::Layout* moving = nullptr;  // set if the run's scalars add to the offset

    [[nodiscard]] std::byte* address(const CallFrame& frame) const;
  };
  // All that a run reads of a node, which is compact because a step can have hundreds.
  struct Recipe {
    Start a, b, addend, result, bias;
    ir::Factor alpha, beta;
  };

  static Recipe recipe_for(const ir::Plan& plan, ir::NodeId id, const ir::Gemm& gemm);
  bool merge_into_rows(const ir::BatchLevel& level);

  std::vector<ir::Gemm> gemms_;
  std::vector<Recipe> recipes_;
  Shape shape_;
};

}  // namespace braze::runtime
