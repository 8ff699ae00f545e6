#include "ir/graph_key.h"

#include "ir/attributes.h"
#include "ir/custom.h"
#include "ir/function.h"

namespace braze::ir {

void GraphKey::clear() {
  size_ = 0;
  functions_.clear();
  sources_.clear();
  nodes_ = outputs_ = 0;
}

int64_t GraphKey::number_of(const FunctionHandle& function) {
  return number_in(functions_, function);
}

void GraphKey::grow(size_t size) { words_.resize(2 * size); }

uint64_t* GraphKey::add_long_form(size_t operands, size_t attributes,
                                  absl::Span<const Type> results) {
  add({operands, attributes, results.size()});
  for (const Type& type : results) {
    add({static_cast<uint64_t>(type.dtype), type.shape.size()});
    std::ranges::copy(type.shape, extend(type.shape.size()));
  }
  return extend(operands + attributes);
}

support::Digest GraphKey::finish(size_t scalar_count) {
  for (const FunctionHandle& function : functions_)
    add({function->digest.high, function->digest.low});
  for (const SourceHandle& source : sources_) add({source->digest.high, source->digest.low});
  uint64_t* counts = extend(2);
  counts[0] = nodes_ << 32 | outputs_;
  counts[1] = scalar_count;
  return support::Digest::of_words({words_.data(), size_});
}

Graph GraphKey::graph() const {
  Graph graph{.functions = functions_, .sources = sources_};
  const uint64_t* next = words_.data();
  const auto read = [&next](auto& list, size_t count) {
    list.assign(next, next + count);
    next += count;
  };
  graph.nodes.reserve(nodes_);
  while (graph.nodes.size() < nodes_) {
    const auto header = std::bit_cast<Header>(*next++);
    Node node{.op = header.op, .type = {.dtype = header.dtype}};
    read(node.type.shape, header.rank);
    const size_t operands = header.is_long ? *next++ : header.operands;
    const size_t attributes = header.is_long ? *next++ : header.attributes;
    node.results.resize(header.is_long ? *next++ : 0);
    for (Type& type : node.results) {
      type.dtype = static_cast<DType>(*next++);
      read(type.shape, *next++);
    }
    read(node.operands, operands);
    if (node.op == Op::kParameter) {
      node.attributes = ParameterInfo{.number = static_cast<int>(*next++)}.attributes();
    } else {
      read(node.attributes, attributes);
    }
    graph.add(std::move(node));
  }
  read(graph.outputs, outputs_);
  return graph;
}

support::Digest key_of(const Graph& graph) {
  GraphKey key;
  for (const Node& node : graph.nodes) {
    Dims attributes = node.attributes;
    if (node.op == Op::kParameter) {
      attributes = {parameter_info(node).number};
    } else if (has_function(node.op)) {
      attributes[kTableAttribute] = key.number_of(graph.functions[call_attributes(node).function]);
    } else if (is_custom(node.op)) {
      attributes[kTableAttribute] = key.number_of(graph.sources[source_number(node)]);
    }
    uint64_t* words = key.add_node(node.op, node.type.dtype, node.type.shape, node.operands.size(),
                                   attributes.size(), node.results);
    std::ranges::copy(attributes, std::ranges::copy(node.operands, words).out);
  }
  for (const NodeId output : graph.outputs) key.add_output(output);
  return key.finish(graph.scalars.size());
}

}  // namespace braze::ir
