#include "frontend/trace/composite.h"

#include <bit>
#include <cstring>
#include <mutex>

#include "frontend/device/options.h"
#include "frontend/trace/node.h"
#include "frontend/trace/recording.h"
#include "support/fork_gate.h"
#include "support/lru_cache.h"

namespace braze::frontend {
namespace {

// A few megabytes, and many times what a model's layers have between them.
constexpr int64_t kRememberedBodies = 1024;

// All that a call's node is made of, apart from its arguments.
struct TracedBody {
  Callee callee;
  DType dtype;
  Shape shape;
  ir::Dims attributes;
};
using BodyHandle = std::shared_ptr<const TracedBody>;

support::Digest body_key(std::string_view name, absl::Span<const Tensor> arguments,
                         absl::Span<const int64_t> given) {
  absl::InlinedVector<uint64_t, 48> words(1 + name.size() / sizeof(uint64_t));
  std::memcpy(words.data(), name.data(), name.size());
  words.push_back(arguments.size() << 16 | std::bit_cast<uint16_t>(settings()));
  for (const Tensor& argument : arguments) {
    const Node& node = node_of(argument);
    check_same_device(arguments[0], argument);
    words.push_back(node.shape.size() << 8 | static_cast<uint64_t>(node.dtype));
    for (const int64_t extent : node.shape) words.push_back(extent);
  }
  for (const int64_t word : given) words.push_back(word);
  return support::Digest::of_words(words);
}

BodyHandle trace_body(std::string_view name, absl::Span<const Tensor> arguments,
                      absl::FunctionRef<Tensor(const Tensors&)> body, Tensors& captures) {
  Recording recording =
      record_function([&](const Tensors& inputs) { return Tensors{body(inputs)}; }, arguments);
  captures = std::move(recording.captures);
  recording.graph.lines.clear();  // it serves calls on any line
  const ir::Type type = recording.graph[recording.graph.outputs[0]].type;
  ir::Dims attributes;
  Callee callee = callee_from(std::string(name), std::move(recording.graph), attributes);
  return std::make_shared<const TracedBody>(TracedBody{.callee = std::move(callee),
                                                       .dtype = from_ir(type.dtype),
                                                       .shape = make_shape(type.shape),
                                                       .attributes = std::move(attributes)});
}

// A body that has captured tensors serves this call alone.
BodyHandle find_body(std::string_view name, absl::Span<const Tensor> arguments,
                     absl::Span<const int64_t> settings,
                     absl::FunctionRef<Tensor(const Tensors&)> body, Tensors& captures) {
  static constinit std::mutex mutex;
  static auto* const kBodies = new support::LruCache<BodyHandle>(kRememberedBodies);
  const support::Digest key = body_key(name, arguments, settings);
  if (const support::Lock lock(mutex); const BodyHandle* known = kBodies->find(key)) return *known;
  BodyHandle traced = trace_body(name, arguments, body, captures);
  if (!captures.empty()) return traced;
  const support::Lock lock(mutex);
  kBodies->put(key, traced, 1);
  return traced;
}

}  // namespace

Tensor composite(std::string_view name, absl::Span<const Tensor> arguments,
                 absl::Span<const int64_t> settings,
                 absl::FunctionRef<Tensor(const Tensors&)> body) {
  Tensors captures;
  const BodyHandle traced = find_body(name, arguments, settings, body, captures);
  absl::InlinedVector<Tensor, 4> operands(arguments.begin(), arguments.end());
  operands.insert(operands.end(), captures.begin(), captures.end());
  return record(ir::Op::kCall, traced->dtype, traced->shape, arguments[0].device(),
                absl::MakeSpan(operands), traced->attributes,
                CalleeHandle(traced, &traced->callee));
}

}  // namespace braze::frontend
