// SciPy's sparse matrices: an .npz file whose arrays depend on the entry `format`.
#include "braze/braze.h"
#include "braze/sparse.h"
#include "frontend/trace/operands.h"
#include "support/utf8.h"

namespace braze::sparse {

using namespace frontend;

namespace {

class SparseFile {
 public:
  SparseFile(const std::filesystem::path& path, Device device)
      : name_(support::printable(path.string())), arrays_(load_all(path, device)) {}

  [[nodiscard]] Csr matrix() const {
    const std::vector<char> letters = array("format", 1).to_vector<char>();
    const std::string format(letters.begin(), letters.end());
    if (array("shape", 1).size() != 2) fail(name_, ": the sparse array does not have two axes");
    const Shape shape = array("shape", 1).to_vector<int64_t>();
    if (format == "csr") return {array("indptr", 1), array("indices", 1), array("data", 1), shape};
    if (format == "csc")
      return transpose(
          {array("indptr", 1), array("indices", 1), array("data", 1), {shape[1], shape[0]}});
    if (format == "coo") {
      const Tensors at = arrays_.contains("coords") ? unstack(array("coords", 2))
                                                    : Tensors{array("row", 1), array("col", 1)};
      if (at.size() == 2) return from_coo(at[0], at[1], array("data", 1), shape);
    }
    if (format == "dia") return of_diagonals(shape);
    if (format == "bsr") return of_blocks(shape);
    fail(name_, ": Braze does not know the sparse format '", support::printable(format), "'");
  }

 private:
  [[nodiscard]] const Tensor& array(const std::string& name, int rank) const {
    const auto found = arrays_.find(name);
    if (found == arrays_.end() || found->second.ndim() != rank)
      fail(name_, ": this is no file of scipy.sparse.save_npz: it lacks the array '", name, "'");
    return found->second;
  }

  // Without the zeros, as SciPy converts it.
  [[nodiscard]] Csr of_diagonals(const Shape& shape) const {
    const Tensor& data = array("data", 2);
    const Tensor columns = broadcast(iota({data.shape()[1]}, data.device()), data.shape());
    const Tensor rows = columns - expand_dims(array("offsets", 1), 1);
    const Tensor counts = rows >= 0 && rows < shape[0] && columns < shape[1] && data;
    return from_coo(rows[counts], columns[counts], data[counts], shape);
  }

  [[nodiscard]] Csr of_blocks(const Shape& shape) const {
    const Tensor& data = array("data", 3);
    const int64_t height = data.shape()[1];
    const int64_t width = data.shape()[2];
    const Tensor& offsets = array("indptr", 1);
    const Device device = data.device();
    const Tensor block_rows =
        searchsorted(offsets, iota({data.shape()[0], 1, 1}, device), Side::right) - 1;
    const Tensor block_columns =
        reshape(cast(array("indices", 1), DType::i64), {data.shape()[0], 1, 1});
    if (any(diff(offsets) < 0).item<bool>()) fail(name_, ": an offset is below the one before it");
    const auto flat = [&](const Tensor& x) {
      return reshaped(broadcast(x, data.shape()), {data.size()});
    };
    return from_coo(flat(block_rows * height + iota({height, 1}, device)),
                    flat(block_columns * width + iota({width}, device)), flat(data), shape);
  }

  std::string name_;
  NamedTensors arrays_;
};

}  // namespace

Csr load_npz(const std::filesystem::path& path, Device device, Location location) {
  const Call call("sparse::load_npz", location);
  return SparseFile(path, device).matrix();
}

}  // namespace braze::sparse
