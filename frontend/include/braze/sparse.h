// Sparse matrices in compressed rows. braze.h does not include it.
//
// A matrix is three ordinary tensors, so it can be saved, moved, passed to a program and
// differentiated by its values. Offsets that decrease, and columns out of range, are errors when a
// value that depends on them is read.
#pragma once

#include <filesystem>

#include "braze/tensor.h"

namespace braze::sparse {

// Row i has the entries from offsets[i] up to offsets[i + 1], in any order. Duplicates add.
struct Csr {
  Tensor offsets;  // rows + 1 integers, as SciPy's indptr
  Tensor columns;
  Tensor values;
  Shape shape;
};

// These wait, since the number of entries depends on the data. Each row's columns then ascend.
[[nodiscard]] Csr from_coo(Input rows, Input columns, Input values,
                           const Shape& shape);  // duplicates add
[[nodiscard]] Csr from_dense(Input matrix);
// A file of scipy.sparse.save_npz, in any of its formats.
[[nodiscard]] Csr load_npz(const std::filesystem::path& path, Device device = default_device(),
                           Location location = Location::current());

[[nodiscard]] Tensor to_dense(const Csr& a, Location location = Location::current());
[[nodiscard]] Csr transpose(const Csr& a, Location location = Location::current());
[[nodiscard]] Tensor matmul(const Csr& a, Input vector_or_matrix);
// Sums x[offsets[i]:offsets[i + 1]] along axis 0, in a fixed order. The dtype is that of sum.
[[nodiscard]] Tensor segment_sum(Input x, Input offsets);

}  // namespace braze::sparse
