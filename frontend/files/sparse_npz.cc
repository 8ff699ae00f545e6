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
    if (integers("shape").size() != 2) fail(name_, ": the sparse array does not have two axes");
    const Shape shape = integers("shape").to_vector<int64_t>();
    if (std::min(shape[0], shape[1]) < 0) fail(name_, ": the shape is negative");
    if (format == "csr") return compressed(array("data", 1), shape);
    if (format == "csc") return transpose(compressed(array("data", 1), {shape[1], shape[0]}));
    if (format == "coo") {
      const Tensors at = arrays_.contains("coords") ? unstack(integers("coords", 2))
                                                    : Tensors{integers("row"), integers("col")};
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

  [[nodiscard]] const Tensor& integers(const std::string& name, int rank = 1) const {
    const Tensor& found = array(name, rank);
    if (!is_integer(found.dtype()))
      fail(name_, ": '", name, "' is ", describe(found), ", not integers");
    return found;
  }

  // Its entries are along the first axis of `data`.
  [[nodiscard]] Csr compressed(const Tensor& data, const Shape& shape) const {
    const Tensor& offsets = integers("indptr");
    const Tensor& indices = integers("indices");
    if (offsets.size() - 1 != shape[0] || indices.size() != data.shape()[0])
      fail(name_, ": the lengths of 'indptr', 'indices' and 'data' do not suit the shape");
    const Tensor bounds = concat(
        {cast(offsets, DType::i64), constant(indices.size(), DType::i64, {1}, data.device())});
    if (bounds[0].item<int64_t>() != 0 || any(diff(bounds) < 0).item<bool>())
      fail(name_, ": an offset is below the one before it, or outside the entries");
    // SciPy drops spare entries at the end too.
    const auto used = slice(0, offsets[-1].item<int64_t>());
    Csr a{offsets, indices[used], data[used], shape};
    if (any(a.columns < 0 || cast(a.columns, DType::i64) >= shape[1]).item<bool>())
      fail(name_, ": an index is out of range");
    eval({a.columns, a.values});
    return a;
  }

  // Without the zeros, as SciPy converts it.
  [[nodiscard]] Csr of_diagonals(const Shape& shape) const {
    const Tensor& data = array("data", 2);
    const Tensor columns = broadcast(iota({data.shape()[1]}, data.device()), data.shape());
    if (integers("offsets").size() != data.shape()[0])
      fail(name_, ": there is not one offset for each diagonal");
    const Tensor rows = columns - expand_dims(integers("offsets"), 1);
    const Tensor counts = rows >= 0 && rows < shape[0] && columns < shape[1] && data;
    return from_coo(rows[counts], columns[counts], data[counts], shape);
  }

  [[nodiscard]] Csr of_blocks(const Shape& shape) const {
    const int64_t height = array("data", 3).shape()[1];
    const int64_t width = array("data", 3).shape()[2];
    if (height == 0 || width == 0 || shape[0] % height != 0 || shape[1] % width != 0)
      fail(name_, ": the blocks do not divide the shape");
    const Csr blocks = compressed(array("data", 3), {shape[0] / height, shape[1] / width});
    const Tensor& data = blocks.values;
    const Device device = data.device();
    const Tensor block_rows =
        searchsorted(blocks.offsets, iota({data.shape()[0], 1, 1}, device), Side::right) - 1;
    const Tensor block_columns = reshape(cast(blocks.columns, DType::i64), {data.shape()[0], 1, 1});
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
