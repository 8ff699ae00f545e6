#include "frontend/files/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"

namespace braze::frontend {
namespace {

// By DType. NumPy has no bf16: ml_dtypes, JAX and MLX write it as two opaque bytes. One
// opaque byte would not say which 8-bit float it is, so those have no code.
constexpr std::array<std::string_view, ir::kDTypeCount> kCodes = {
    "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8",
    "f2", "V2", "f4", "f8", "",   "",   "c8", "c16"};

constexpr uint64_t kMaxHeaderBytes = uint64_t{1} << 20;
constexpr int kHeaderAlignment = 64;

struct Header {
  std::optional<DType> dtype;
  int64_t letters = 0;  // of a string of bytes, such as the name of a sparse matrix's format
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<ir::Dims> shape;
};

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const Source& source) : rest_(text), source_(source) {}

  Header parse() {
    expect("{");
    list_until("}", [this] { entry(); });
    skip_space();
    if (!rest_.empty() || !header_.dtype || !header_.fortran_order || !header_.shape) malformed();
    if (header_.letters > 0) {
      if (!header_.shape->empty()) source_.refuse("arrays of strings are not supported");
      header_.shape->push_back(header_.letters);
    }
    return header_;
  }

 private:
  [[noreturn]] void malformed() const {
    constexpr size_t kShown = 20;
    source_.refuse("the .npy header is malformed or incomplete, at \"",
                   absl::CHexEscape(std::string(rest_.substr(0, kShown))), "\"");
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  void list_until(std::string_view end, absl::FunctionRef<void()> item) {
    while (!accept(end)) {
      item();
      if (!accept(",")) return expect(end);
    }
  }

  std::string_view string() {
    skip_space();
    if (!rest_.starts_with('\'') && !rest_.starts_with('"')) malformed();
    const size_t end = rest_.find(rest_[0], 1);
    if (end == std::string_view::npos) malformed();
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  int64_t extent() {
    skip_space();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::result_out_of_range) source_.refuse("an extent overflows 64 bits");
    if (error != std::errc()) malformed();
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // from Python 2
    return value;
  }

  void entry() {
    const std::string_view key = string();
    expect(":");
    if (key == "descr") {
      dtype();
    } else if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!*header_.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      header_.shape.emplace();
      list_until(")", [this] { header_.shape->push_back(extent()); });
    } else {
      malformed();
    }
  }

  void dtype() {
    if (accept("[")) source_.refuse("record (structured) arrays are not supported");
    const std::string_view text = string();
    header_.big_endian = text.starts_with('>');
    const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* found = std::ranges::find(kCodes, code == "?" ? "b1" : code);
    if (code == "V1" || code == "f1") {
      source_.refuse(
          "the dtype is '", std::string(text),
          "', which does not name one 8-bit float; save it as .safetensors, or as uint8");
    }
    if (code.starts_with('S') && absl::SimpleAtoi(std::string(code.substr(1)), &header_.letters) &&
        header_.letters > 0) {
      header_.dtype = DType::u8;
      return;
    }
    if (found == kCodes.end() || code.empty()) {
      constexpr size_t kShown = 20;
      const char* kind = code.starts_with('O') ? "object" : "such";
      source_.refuse("the dtype is '", absl::CHexEscape(std::string(text.substr(0, kShown))),
                     "', and ", kind, " arrays are not supported");
    }
    header_.dtype = static_cast<DType>(found - kCodes.begin());
  }

  std::string_view rest_;
  const Source& source_;
  Header header_;
};

}  // namespace

Tensor read_npy(Source& source, Device device) {
  if (source.left() < std::ssize(kNpyMagic) || source.read_text(kNpyMagic.size()) != kNpyMagic) {
    source.refuse("not a .npy file (load_all reads .npz and .safetensors)");
  }
  const uint64_t major = source.read_little_endian(1);
  const uint64_t minor = source.read_little_endian(1);
  if (major < 1 || major > 3 || minor != 0) {
    source.refuse("version ", major, ".", minor, " of the .npy format is not supported");
  }
  const uint64_t length = source.read_little_endian(major == 1 ? 2 : 4);
  if (length > kMaxHeaderBytes) source.refuse("the header is above the limit of 1 MiB");
  const std::string text = source.read_text(length);
  Header header = HeaderParser(text, source).parse();

  // Fortran order is the transpose in row-major order.
  ir::Dims axes(header.shape->size());
  std::iota(axes.begin(), axes.end(), 0);
  if (*header.fortran_order) {
    std::ranges::reverse(*header.shape);
    std::ranges::reverse(axes);
  }
  return permuted(
      source.read_tensor(*header.dtype, make_shape(*header.shape), device, header.big_endian),
      axes);
}

void write_npy(const Tensor& tensor, Sink sink) {
  if (kCodes[static_cast<int>(tensor.dtype())].empty()) {
    fail("NumPy's formats have no type for ", describe(tensor.dtype()),
         "; save it as .safetensors, or convert it with astype or bitcast");
  }
  const char* order = ir::byte_size(to_ir(tensor.dtype())) == 1 ? "|" : "<";
  std::string text =
      absl::StrCat("{'descr': '", order, std::string(kCodes[static_cast<int>(tensor.dtype())]),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                   tensor.ndim() == 1 ? "," : "", "), }");
  const std::string start = std::string(kNpyMagic) + little_endian(1, 2);
  const int64_t unpadded = std::ssize(start) + 2 + std::ssize(text) + 1;
  text.append(ir::round_up(unpadded, kHeaderAlignment) - unpadded, ' ').append("\n");
  const std::string header = start + little_endian(text.size(), 2) + text;
  sink(header.data(), std::ssize(header));
  write_elements(tensor, sink);
}

}  // namespace braze::frontend
