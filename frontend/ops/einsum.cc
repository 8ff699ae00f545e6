// einsum, as diagonals, sums and pairwise matrix products.
#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "braze/products.h"
#include "frontend/ops/einsum_order.h"
#include "frontend/ops/products.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

namespace {

// A letter, or for the axes under an ellipsis -1 (the last), -2 and so on.
using Labels = ir::Dims;

// Choosing pairs takes cubic time. NumPy's limit is the same.
constexpr size_t kMaxOperands = 64;
constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

template <class Keep>
Labels filtered(const Labels& labels, Keep keep) {
  Labels kept;
  for (const int64_t label : labels) {
    if (keep(label) && !has(kept, label)) kept.push_back(label);
  }
  return kept;
}

Labels joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Labels parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Labels labels;
  const size_t dots = text.find(kEllipsis);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if (absl::ascii_isalpha(text[i])) {
      labels.push_back(text[i]);
    } else {
      fail("subscripts are letters and at most one \"...\", not \"", std::string(text), "\"");
    }
  }
  return labels;
}

struct Labelled {
  Tensor tensor;
  Labels labels;

  // With its axes in this order, which names each once.
  [[nodiscard]] Tensor arranged(const Labels& order) const {
    ir::Dims axes;
    for (const int64_t label : order)
      axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return permuted(tensor, axes);
  }
};

class Einsum {
 public:
  Einsum(std::string_view subscripts, const Tensors& operands) {
    const std::string text = absl::StrReplaceAll(std::string(subscripts), {{" ", ""}});
    const size_t arrow = text.find("->");
    const std::vector<std::string> inputs = absl::StrSplit(text.substr(0, arrow), ',');
    if (inputs.size() != operands.size()) {
      fail("\"", text, "\" has ", inputs.size(), " operands, but ", operands.size(), " were given");
    }
    if (operands.size() > kMaxOperands) fail("it takes at most ", kMaxOperands, " operands");
    const DType dtype = promote(operands);
    for (size_t i = 0; i < inputs.size(); ++i) add_operand(inputs[i], cast(operands[i], dtype));
    if (arrow == std::string::npos) {
      for (const auto& [label, extent] : extents_) {
        if (label < 0 || std::ranges::count(text, label) == 1) output_.push_back(label);
      }
    } else {
      read_output(text.substr(arrow + 2));
    }
  }

  Tensor evaluate() && {
    for (Labelled& term : terms_) take_diagonals(term);
    // Halves are rounded once, so what is not yet the result stays in f32.
    const DType dtype = terms_[0].tensor.dtype();
    if (terms_.size() > 2) {
      for (Labelled& term : terms_) term.tensor = widened(term.tensor);
    }
    for (size_t i = 0; i < terms_.size(); ++i) sum_own_labels(i);
    std::vector<Labels> labels;
    labels.reserve(terms_.size());
    for (const Labelled& term : terms_) labels.push_back(term.labels);
    for (const auto& [first, second] : contraction_order(labels, output_, extents_)) {
      terms_[first] = contract(first, second);
      terms_.erase(terms_.begin() + static_cast<ptrdiff_t>(second));
    }
    return cast(terms_[0].arranged(output_), dtype);
  }

 private:
  static Tensor widened(const Tensor& x) {
    return is_float(x.dtype()) ? cast(x, arithmetic_dtype(x.dtype())) : x;
  }

  void add_operand(const std::string& text, const Tensor& tensor) {
    const int64_t spare = tensor.ndim() - std::ssize(parse_labels(text, 0));
    const Labels labels = parse_labels(text, spare);
    if (std::ssize(labels) != tensor.ndim()) {
      fail("\"", text, "\" does not fit the rank of ", describe(tensor));
    }
    for (int axis = 0; axis < tensor.ndim(); ++axis) {
      const int64_t extent = tensor.shape()[axis];
      int64_t& known = extents_.try_emplace(labels[axis], 1).first->second;
      const auto first = std::ranges::find(labels, labels[axis]) - labels.begin();
      if ((extent != known && extent != 1 && known != 1) || tensor.shape()[first] != extent) {
        fail("axis ", axis, " of ", describe(tensor), " in \"", text, "\" has extent ", extent,
             ", and another with its subscript has ", known);
      }
      if (extent != 1) known = extent;
    }
    terms_.push_back({tensor, labels});
  }

  void read_output(const std::string& text) {
    const int64_t ellipsis_rank =
        extents_.empty() ? 0 : std::max<int64_t>(0, -extents_.begin()->first);
    output_ = parse_labels(text, ellipsis_rank);
    if (ellipsis_rank > 0 && !has(output_, -1))
      fail("the result \"", text, "\" lacks the operands' \"...\"");
    for (const int64_t label : output_) {
      if (!extents_.contains(label) || std::ranges::count(output_, label) > 1) {
        fail("the result \"", text, "\" has a subscript twice, or one that no operand has");
      }
    }
  }

  // Leaves each label once, and drops the axes that only broadcast.
  void take_diagonals(Labelled& term) const {
    const Shape shape = term.tensor.shape();
    ir::Dims order;
    ir::Dims merged;
    ir::Dims steps;
    Labels kept;
    for (const int64_t label : filtered(term.labels, [](int64_t) { return true; })) {
      int64_t size = 1;
      int64_t step = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (term.labels[axis] != label) continue;
        order.push_back(static_cast<int64_t>(axis));
        step += std::exchange(size, size * shape[axis]);
      }
      if (size == 1 && extents_.at(label) != 1) continue;
      kept.push_back(label);
      merged.push_back(size);
      steps.push_back(step);
    }
    term = {reshaped(permuted(term.tensor, order), make_shape(merged)), kept};
    for (int axis = 0; axis < std::ssize(kept); ++axis) {
      if (steps[axis] > 1)
        term.tensor = along_axis(term.tensor, axis, slice(none, none, steps[axis]));
    }
  }

  // By the result, or by a term other than these two.
  [[nodiscard]] bool is_needed(int64_t label, size_t first, size_t second) const {
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (i != first && i != second && has(terms_[i].labels, label)) return true;
    }
    return has(output_, label);
  }

  void sum_own_labels(size_t index) {
    Labelled& term = terms_[index];
    const Labels kept =
        filtered(term.labels, [&](int64_t label) { return is_needed(label, index, index); });
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(term.labels); ++axis) {
      if (!has(kept, term.labels[axis])) axes.push_back(axis);
    }
    if (!axes.empty()) term = {sum_in_dtype(widened(term.tensor), axes), kept};
  }

  [[nodiscard]] ir::Dims extents_of(const Labels& labels) const {
    ir::Dims shape;
    for (const int64_t label : labels) shape.push_back(extents_.at(label));
    return shape;
  }

  [[nodiscard]] Labelled contract(size_t first, size_t second) const {
    const Labelled& a = terms_[first];
    const Labelled& b = terms_[second];
    const Labels shared = filtered(a.labels, [&](int64_t label) { return has(b.labels, label); });
    const Labels batch =
        filtered(shared, [&](int64_t label) { return is_needed(label, first, second); });
    const Labels inner = filtered(shared, [&](int64_t label) { return !has(batch, label); });
    const auto is_own = [&](int64_t label) { return !has(shared, label); };
    const Labels rows = filtered(a.labels, is_own);
    const Labels columns = filtered(b.labels, is_own);
    const auto matrices = [&](const Labelled& term, const Labels& down, const Labels& across) {
      return reshaped(term.arranged(joined({batch, down, across})),
                      with_axes(make_shape(extents_of(batch)),
                                {ir::product(extents_of(down)), ir::product(extents_of(across))}));
    };
    const Labels result = joined({batch, rows, columns});
    return {reshaped(matmul(matrices(a, rows, inner), matrices(b, inner, columns)),
                     make_shape(extents_of(result))),
            result};
  }

  std::vector<Labelled> terms_;
  std::map<int64_t, int64_t> extents_;
  Labels output_;
};

}  // namespace

Tensor einsum(std::string_view subscripts, const Tensors& operands, Location location) {
  const Call call("einsum", location);
  return Einsum(subscripts, operands).evaluate();
}

}  // namespace braze
