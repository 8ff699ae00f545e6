// The products of one step, as the list of matrices that a BLAS takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/library/gemm.h"
#include "runtime/calls/library_call.h"

namespace braze::runtime {

struct GemmMatrices {
  std::byte* a;
  std::byte* b;
  std::byte* addend;  // the result, if there is none
  std::byte* result;
};

// Copies the addend into the result, for a library on the host that accumulates in place.
void start_from_addend(const GemmMatrices& matrices, const ir::GemmShape& shape);

// One node's part in one run.
struct GemmArguments {
  GemmMatrices first;
  std::byte* bias;
  double alpha;
  double beta;  // 0 without an addend
};

class GemmBatch {
 public:
  GemmBatch(const ir::Plan& plan, const ir::Step& step);
  GemmBatch(const GemmBatch&) = delete;
  GemmBatch& operator=(const GemmBatch&) = delete;

  [[nodiscard]] const ir::GemmShape& shape() const { return shape_; }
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

  std::vector<ir::Gemm> gemms_;
  std::vector<Recipe> recipes_;
  ir::GemmShape shape_;
};

}  // namespace braze::runtime
