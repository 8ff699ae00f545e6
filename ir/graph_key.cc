#include "ir/graph_key.h"

#include "ir/attributes.h"
#include "ir/custom.h"
#include "ir/function.h"

namespace braze::ir {

void GraphKey::clear() {
  words_.clear();
  functions_.clear();
  sources_.clear();
  nodes_ = outputs_ = 0;
}

int64_t GraphKey::number_of(const FunctionHandle& function) {
  return number_in(functions_, function);
}

void GraphKey::add_long_form(size_t operands, size_t attributes, absl::Span<const Type> results) {
  words_.insert(words_.end(), {operands, attributes, results.size()});
  for (const Type& type : results) {
    words_.insert(words_.end(), {static_cast<uint64_t>(type.dtype), type.shape.size()});
    words_.insert(words_.end(), type.shape.begin(), type.shape.end());
  }
}

support::Digest GraphKey::finish(size_t scalar_count) {
  for (const FunctionHandle& function : functions_) {
    words_.insert(words_.end(), {function->digest.high, function->digest.low});
  }
  for (const SourceHandle& source : sources_) {
    words_.insert(words_.end(), {source->digest.high, source->digest.low});
  }
  add(nodes_ << 32 | outputs_);
  add(scalar_count);
  return support::Digest::of_words(words_);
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
    } else if (node.op == Op::kCall) {
      attributes[kTableAttribute] = key.number_of(graph.functions[call_attributes(node).function]);
    } else if (is_custom(node.op)) {
      attributes[kTableAttribute] = key.number_of(graph.sources[source_number(node)]);
    }
    key.start_node(node.op, node.type.dtype, node.type.shape, node.operands.size(),
                   attributes.size(), node.results);
    for (const NodeId operand : node.operands) key.add(operand);
    for (const int64_t attribute : attributes) key.add(attribute);
  }
  for (const NodeId output : graph.outputs) key.add_output(output);
  return key.finish(graph.scalars.size());
}

}  // namespace braze::ir
