#include "codegen/kernels/products.h"

#include "absl/strings/str_cat.h"

namespace braze::codegen {

MatrixOffsets locate_product(KernelWriter& w, Expr index, size_t levels) {
  const Expr zero = index.like(0);
  MatrixOffsets offsets = {zero, zero, zero, zero};
  for (size_t level = levels; level-- > 0;) {
    const auto argument = [&](const char* name) {
      return w.scalar(absl::StrCat(name, level), DType::kI64);
    };
    const Expr count = argument("count");
    const Expr position = level == 0 ? index : index % count;
    index = index / count;
    offsets.a = offsets.a + position * argument("a_stride");
    offsets.b = offsets.b + position * argument("b_stride");
    offsets.addend = offsets.addend + position * argument("addend_stride");
    offsets.result = offsets.result + position * argument("out_stride");
  }
  return offsets;
}

std::vector<int64_t> level_arguments(const ir::GemmShape& shape) {
  std::vector<int64_t> values;
  for (auto level = shape.levels.rbegin(); level != shape.levels.rend(); ++level) {
    values.insert(values.end(), {level->count, level->a, level->b, level->addend, level->result});
  }
  return values;
}

ir::Kernel list_matrices_kernel(const ir::GemmShape& shape, bool has_addend, int batch) {
  constexpr int kThreads = 128;
  KernelWriter w;
  const Expr a = w.scalar("a", DType::kI64);
  const Expr b = w.scalar("b", DType::kI64);
  const Expr result = w.scalar("out", DType::kI64);
  const Expr addend = has_addend ? w.scalar("addend", DType::kI64) : result;
  const Array table = w.output("table", DType::kI64);
  const Expr pitch = w.scalar("pitch", DType::kI64);
  const Expr per_node = w.scalar("per_node", DType::kI64);

  const Expr index = w.block().as(DType::kI64) * kThreads + w.thread().as(DType::kI64);
  w.if_then(index < per_node, [&] {
    const MatrixOffsets offsets = locate_product(w, index, shape.levels.size());
    const Expr entry = w.part().as(DType::kI64) * per_node + index;
    table.store(entry, a + offsets.a * byte_size(shape.input));
    table.store(entry + pitch, b + offsets.b * byte_size(shape.input));
    table.store(entry + pitch * 2, addend + offsets.addend * byte_size(shape.output));
    table.store(entry + pitch * 3, result + offsets.result * byte_size(shape.output));
  });
  ir::Kernel kernel = std::move(w).finish("list_matrices", kThreads);
  kernel.batch = batch;
  kernel.common_arguments = static_cast<int>(kernel.arguments.size()) - (has_addend ? 4 : 3);
  return kernel;
}

}  // namespace braze::codegen
