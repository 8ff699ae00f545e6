// Turns a library call into a node's integers and back. The integers are the length of the
// form, the form (sizes, strides and flags), and the values (offsets and factors).
#pragma once

#include <bit>
#include <optional>

#include "ir/library/attention.h"
#include "ir/library/convolution.h"
#include "ir/library/gemm.h"

namespace braze::ir {

// Each lists its fields once, for the writer and the reader alike.
template <class Visitor>
void visit_fields(Layout& layout, Visitor& form, Visitor& values) {
  form(layout.strides);
  values(layout.offset);
  values(layout.moving_slots);
  values(layout.moving_strides);
}

template <class Visitor>
void visit_fields(std::optional<Layout>& layout, Visitor& form, Visitor& values) {
  bool present = layout.has_value();
  form(present);
  if (!present) return;
  if (!layout) layout.emplace();
  visit_fields(*layout, form, values);
}

template <class Visitor>
void visit_fields(Factor& factor, Visitor& values) {
  auto coefficient = std::bit_cast<int64_t>(factor.coefficient);
  values(coefficient);
  factor.coefficient = std::bit_cast<double>(coefficient);
  values(factor.slot);
  values(factor.dtype);
  values(factor.divides);
}

template <class Visitor>
void visit_fields(Gemm& gemm, Visitor& form, Visitor& values) {
  form(gemm.k);
  form(gemm.activation);
  form(gemm.tf32);
  visit_fields(gemm.a, form, values);
  visit_fields(gemm.b, form, values);
  visit_fields(gemm.addend, form, values);
  visit_fields(gemm.bias, form, values);
  visit_fields(gemm.alpha, values);
  visit_fields(gemm.beta, values);
  values(gemm.whole_addend);
}

template <class Visitor>
void visit_fields(Attention& attention, Visitor& form, Visitor& values) {
  form(attention.keys);
  form(attention.head_size);
  form(attention.causal);
  visit_fields(attention.q, form, values);
  visit_fields(attention.k, form, values);
  visit_fields(attention.v, form, values);
  visit_fields(attention.scale, values);
}

template <class Visitor>
void visit_fields(Convolution& convolution, Visitor& form, Visitor& /*values*/) {
  form(convolution.stride);
  form(convolution.dilation);
  form(convolution.before);
  form(convolution.after);
  form(convolution.relu);
}

struct AttributeWriter {
  Dims written;

  template <class T>
  void operator()(T value) {
    written.push_back(static_cast<int64_t>(value));
  }
  void operator()(const Dims& values) {
    (*this)(values.size());
    written.insert(written.end(), values.begin(), values.end());
  }
};

struct AttributeReader {
  absl::Span<const int64_t> left;
  bool failed = false;

  absl::Span<const int64_t> take(int64_t count) {
    failed |= count < 0 || count > std::ssize(left);
    if (failed) return {};
    const absl::Span<const int64_t> taken = left.first(count);
    left.remove_prefix(count);
    return taken;
  }
  absl::Span<const int64_t> take_list() {
    int64_t count = 0;
    (*this)(count);
    return take(count);
  }
  template <class T>
  void operator()(T& value) {
    for (const int64_t taken : take(1)) value = static_cast<T>(taken);
  }
  void operator()(Dims& values) {
    const absl::Span<const int64_t> taken = take_list();
    values.assign(taken.begin(), taken.end());
  }
};

template <class Call>
Dims write_attributes(Call call) {
  AttributeWriter form;
  AttributeWriter values;
  visit_fields(call, form, values);
  Dims attributes = {std::ssize(form.written)};
  attributes.insert(attributes.end(), form.written.begin(), form.written.end());
  attributes.insert(attributes.end(), values.written.begin(), values.written.end());
  return attributes;
}

// Nothing if there are too few integers or too many.
template <class Call>
std::optional<Call> read_attributes(const Node& node) {
  AttributeReader values{.left = node.attributes};
  AttributeReader form{.left = values.take_list()};
  Call call;
  visit_fields(call, form, values);
  if (form.failed || values.failed || !form.left.empty() || !values.left.empty()) {
    return std::nullopt;
  }
  return call;
}

}  // namespace braze::ir
