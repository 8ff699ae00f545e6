// The key of a graph: a list of words that spells it out. Equal keys mean equal graphs, apart from
// the values of scalars, source lines, and the alignment and donation of parameters.
//
// An evaluation writes its key straight from the trace, and makes a graph of it only if no plan has
// that key yet.
#pragma once

#include <bit>
#include <vector>

#include <algorithm>
#include <utility>
#include "absl/types/span.h"
#include "ir/graph.h"
#include "support/digest.h"

namespace braze::ir {

// Reusing one allocates nothing.
class GraphKey {
 public:
  void clear();
  [[nodiscard]] size_t capacity() const { return words_.capacity(); }

  // Returns room for each operand, and then each attribute. A parameter has one: its number.
  uint64_t* add_node(Op op, DType dtype, absl::Span<const int64_t> shape, size_t operands,
                     size_t attributes, absl::Span<const Type> results = {}) {
    const bool is_long = !results.empty() || (operands | attributes) > kMaxShortCount;
    uint64_t* next = extend(1 + shape.size() + (is_long ? 0 : operands + attributes));
    *next++ = std::bit_cast<uint64_t>(Header{.op = op,
                                             .dtype = dtype,
                                             .rank = static_cast<uint8_t>(shape.size()),
                                             .is_long = is_long,
                                             .operands = static_cast<uint16_t>(operands),
                                             .attributes = static_cast<uint16_t>(attributes)});
    for (const int64_t extent : shape) *next++ = extent;
    ++nodes_;
    return is_long ? add_long_form(operands, attributes, results) : next;
  }
  // The attribute that names it.
  int64_t number_of(const FunctionHandle& function);
  int64_t number_of(const SourceHandle& source) { return number_in(sources_, source); }

  // The outputs follow the nodes.
  void add_output(NodeId id) {
    *extend(1) = id;
    ++outputs_;
  }
  support::Digest finish(size_t scalar_count);

  // Its parameters are aligned and not donated. It has no scalars or lines yet.
  [[nodiscard]] Graph graph() const;

 private:
  static constexpr size_t kMaxShortCount = 0xffff;
  struct Header {
    Op op;
    DType dtype;
    uint8_t rank;
    bool is_long;  // the counts, in full, and the types of the results follow the shape
    uint16_t operands;
    uint16_t attributes;
  };
  uint64_t* add_long_form(size_t operands, size_t attributes, absl::Span<const Type> results);
  uint64_t* extend(size_t count) {
    if (size_ + count > words_.size()) [[unlikely]]
      grow(size_ + count);
    return words_.data() + std::exchange(size_, size_ + count);
  }
  void grow(size_t size);
  void add(std::initializer_list<uint64_t> words) {
    std::ranges::copy(words, extend(words.size()));
  }

  std::vector<uint64_t> words_;
  size_t size_ = 0;  // of the words in use
  std::vector<FunctionHandle> functions_;
  std::vector<SourceHandle> sources_;
  size_t nodes_ = 0;
  size_t outputs_ = 0;
};

support::Digest key_of(const Graph& graph);

}  // namespace braze::ir
