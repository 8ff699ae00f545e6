// Prints a tensor as NumPy's print does. Nothing here looks at a locale.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ostream>

#include "braze/creation.h"
#include "braze/indexing.h"
#include "frontend/device/transfer.h"
#include "frontend/trace/to_graph.h"
#include "frontend/trace/walk.h"

namespace braze {

using namespace frontend;

namespace {

// NumPy's defaults.
constexpr int64_t kMaxUnshortened = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 75;
constexpr int kMaxDecimals = 8;
// Many short axes cannot be shortened, and nobody reads that much.
constexpr int64_t kMaxShown = 1'000'000;

using Words = std::vector<std::string>;

// The extents of what is shown: an axis that is shortened keeps both its edges.
ir::Dims shown_shape(const Tensor& x) {
  ir::Dims shown = dims(x.shape());
  if (x.size() <= kMaxUnshortened) return shown;
  for (int64_t& extent : shown) extent = std::min(extent, 2 * kEdgeItems);
  return shown;
}

std::vector<int64_t> shown_positions(const Shape& shape, const ir::Dims& shown) {
  std::vector<int64_t> positions = {0};
  for (size_t axis = 0; axis < shown.size(); ++axis) {
    const int64_t skipped = shape[axis] - shown[axis];
    std::vector<int64_t> finer;
    for (const int64_t outer : positions) {
      for (int64_t i = 0; i < shown[axis]; ++i) {
        finer.push_back(outer * shape[axis] + i + (i < kEdgeItems ? 0 : skipped));
      }
    }
    positions = std::move(finer);
  }
  return positions;
}

// A view of stored values may be far larger than they are, and is not worth storing.
bool is_mere_view(const Tensor& x) {
  TraceLock lock;
  Walk walk;
  walk.start({&x, 1}, lock);
  return !node_of(x).is_stored() &&
         std::ranges::all_of(walk.visits(), [](const Walk::Visit& visit) {
           return is_read_in_place(visit.node->op);
         });
}

// The real parts, and the imaginary ones.
std::array<std::vector<ir::Bits>, 2> fetch(const Tensor& x, const std::vector<int64_t>& positions) {
  const int width = ir::byte_size(to_ir(x.dtype()));
  std::vector<std::byte> bytes(positions.size() * width);
  if (std::ssize(positions) < x.size() && is_mere_view(x)) {
    bytes = read_bytes(take(reshaped(x, {x.size()}), asarray(positions, x.device())));
  } else {
    for (size_t first = 0, end = 1; first < positions.size(); ++end) {
      if (end < positions.size() && positions[end] == positions[end - 1] + 1) continue;
      download(x, positions[first], static_cast<int64_t>(end - first), &bytes[first * width]);
      first = end;
    }
  }
  std::array<std::vector<ir::Bits>, 2> elements;
  for (size_t i = 0; i < positions.size(); ++i) {
    for (const int part : {0, 1})
      elements[part].push_back(parts_at(&bytes[i * width], to_ir(x.dtype()))[part]);
  }
  return elements;
}

std::string with_decimals(double value, std::chars_format format, int decimals) {
  std::array<char, 64> text{};
  return {text.data(),
          std::to_chars(text.data(), text.data() + text.size(), value, format, decimals).ptr};
}

// The fewest decimals that tell the value from its neighbours in its dtype, up to the most shown.
int decimals_needed(double value, ir::DType dtype, std::chars_format format) {
  // 8-bit floats are so far apart that 0.1 would stand for 0.1015625, and 6e4 for 57344.
  if (ir::is_float8(dtype)) dtype = ir::DType::kF32;
  const auto read = [](const std::string& text) {
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    return parsed;
  };
  const double finest = read(with_decimals(value, format, kMaxDecimals));
  for (int decimals = 0; decimals < kMaxDecimals; ++decimals) {
    const double rounded = read(with_decimals(value, format, decimals));
    if (rounded == finest || ir::from_double(rounded, dtype) == ir::from_double(value, dtype)) {
      return decimals;
    }
  }
  return kMaxDecimals;
}

bool needs_exponents(const std::vector<double>& values, ir::DType dtype) {
  double smallest = INFINITY;
  double largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
  }
  const double too_large = dtype == ir::DType::kF64 ? 1e8 : dtype == ir::DType::kF32 ? 1e6 : 1e3;
  const double too_small = ir::to_double(ir::from_double(1e-4, dtype), dtype);
  return largest >= too_large || smallest < too_small || largest / smallest > 1000;
}

// The finite ones have their points in line, once all are aligned to the right.
Words float_words(const std::vector<ir::Bits>& elements, ir::DType dtype) {
  std::vector<double> values(elements.size());
  std::ranges::transform(elements, values.begin(),
                         [dtype](ir::Bits bits) { return ir::to_double(bits, dtype); });
  const bool exponents = needs_exponents(values, dtype);
  const auto format = exponents ? std::chars_format::scientific : std::chars_format::fixed;
  int most = 0;
  size_t exponent_width = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    most = std::max(most, decimals_needed(value, dtype, format));
    if (!exponents) continue;
    const std::string text = with_decimals(value, format, kMaxDecimals);
    exponent_width = std::max(exponent_width, text.size() - text.find('e'));
  }
  Words words;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      words.emplace_back(std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
      continue;
    }
    const int decimals = exponents ? most : decimals_needed(value, dtype, format);
    std::string word = with_decimals(value, format, decimals);
    if (decimals == 0) word.insert(std::min(word.find('e'), word.size()), ".");
    if (exponents && word.size() - word.find('e') < exponent_width) {
      word.insert(word.find('e') + 2, "0");
    }
    words.push_back(word.append(most - decimals, ' '));
  }
  return words;
}

Words to_the_right(Words words) {
  const size_t width = std::ranges::max(words, {}, &std::string::size).size();
  for (std::string& word : words) word.insert(0, width - word.size(), ' ');
  return words;
}

// Each part is in line with its like, and the j follows the last digit.
Words complex_words(const std::array<std::vector<ir::Bits>, 2>& parts, ir::DType dtype) {
  Words words = to_the_right(float_words(parts[0], dtype));
  Words imaginary = float_words(parts[1], dtype);
  for (std::string& word : imaginary) {
    if (!word.starts_with('-')) word.insert(0, "+");
    word.insert(word.find_last_not_of(' ') + 1, "j");
  }
  std::ranges::transform(words, to_the_right(std::move(imaginary)), words.begin(), std::plus());
  return words;
}

Words aligned_words(const std::vector<ir::Bits>& elements, ir::DType dtype, bool is_array) {
  Words words;
  if (ir::is_float(dtype)) {
    words = float_words(elements, dtype);
  } else {
    for (const ir::Bits bits : elements) {
      if (dtype == ir::DType::kBool) {
        words.emplace_back(bits == 0 ? "False" : is_array ? " True" : "True");
      } else {
        words.push_back(ir::is_signed_integer(dtype) ? absl::StrCat(ir::to_int(bits, dtype))
                                                     : absl::StrCat(bits));
      }
    }
  }
  return to_the_right(std::move(words));
}

// Nests the words in brackets.
class Page {
 public:
  Page(const Shape& shape, const ir::Dims& shown, Words words)
      : shape_(shape), shown_(shown), words_(std::move(words)) {
    add_block(0);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void add_block(size_t axis) {
    if (axis == shown_.size()) {
      text_ += words_[next_word_++];
      return;
    }
    text_ += '[';
    for (int64_t i = 0; i < shown_[axis]; ++i) {
      if (i == kEdgeItems && shown_[axis] < shape_[axis]) {
        separate(axis, 3);
        text_ += "...";
      }
      if (i > 0) separate(axis, words_[next_word_].size());
      add_block(axis + 1);
    }
    text_ += ']';
  }

  void separate(size_t axis, size_t next_width) {
    const size_t inner_axes = shown_.size() - 1 - axis;
    const size_t column = text_.size() - line_start_;
    if (inner_axes == 0 && column + 1 + next_width <= kLineWidth - shown_.size()) {
      text_ += ' ';
      return;
    }
    text_.erase(text_.find_last_not_of(' ') + 1).append(std::max<size_t>(inner_axes, 1), '\n');
    line_start_ = text_.size();
    text_.append(axis + 1, ' ');
  }

  const Shape& shape_;
  const ir::Dims& shown_;
  Words words_;
  size_t next_word_ = 0;
  std::string text_;
  size_t line_start_ = 0;
};

std::string elements_text(const Tensor& x) {
  if (x.size() == 0) return "[]";
  const ir::Dims shown = shown_shape(x);
  if (ir::product(shown) > kMaxShown) return "[...]";
  const auto parts = fetch(x, shown_positions(x.shape(), shown));
  const ir::DType dtype = to_ir(x.dtype());
  return Page(x.shape(), shown,
              is_complex(dtype) ? complex_words(parts, part_type(dtype))
                                : aligned_words(parts[0], dtype, x.ndim() > 0))
      .text();
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  const Call call("print", {});
  return out << absl::StrCat(elements_text(tensor), " ", describe(tensor), " on ",
                             describe(tensor.device()));
}

}  // namespace braze
