#include "frontend/trace/trace_scope.h"

#include <algorithm>

#include "braze/operators.h"
#include "frontend/trace/pending.h"

namespace braze::frontend {
namespace {

constinit thread_local TraceScope* innermost_scope = nullptr;
constinit std::atomic<uint64_t> scopes_opened = 0;

}  // namespace

TraceScope::TraceScope(Kind kind, int64_t examples)
    : outer_(std::exchange(innermost_scope, this)),
      kind_(kind),
      examples_(static_cast<double>(examples) * (outer_ == nullptr ? 1 : outer_->examples_)),
      number_(++scopes_opened),
      outer_body_(this_thread().work.body),
      opened_at_(this_thread().work.clock) {
  if (kind == Kind::kLoopBody) this_thread().work.body = number_;
}

TraceScope::~TraceScope() {
  innermost_scope = outer_;
  this_thread().work.body = outer_body_;
}

bool TraceScope::is_any_open() { return innermost_scope != nullptr; }

TraceScope* TraceScope::innermost() { return innermost_scope; }

void TraceScope::note_shard(const std::string& owner) {
  for (TraceScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_)
    scope->shard_owner_ = owner;
}

double TraceScope::examples() {
  return innermost_scope == nullptr ? 1 : innermost_scope->examples_;
}

bool TraceScope::is_open(uint64_t number) {
  return innermost_scope != nullptr &&
         (innermost_scope->number_ == number || innermost_scope->is_within(number));
}

bool TraceScope::is_within(uint64_t outer_number) const {
  for (const TraceScope* scope = outer_; scope != nullptr; scope = scope->outer_) {
    if (scope->number_ == outer_number) return true;
  }
  return false;
}

Tensor TraceScope::placeholder(DType dtype, const Shape& shape, Device device) const {
  Tensor tensor = new_node(ir::Op::kParameter, dtype, shape, device);
  node_of(tensor).trace = number_;
  return tensor;
}

Tensors TraceScope::placeholders(absl::Span<const Tensor> examples) const {
  Tensors tensors;
  tensors.reserve(examples.size());
  for (const Tensor& example : examples) {
    check_same_device(examples[0], example);
    tensors.push_back(placeholder(example.dtype(), example.shape(), example.device()));
  }
  return tensors;
}

Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device) {
  TraceScope* scope = innermost_scope;
  while (scope != nullptr && scope->kind_ == TraceScope::Kind::kDerivative) scope = scope->outer_;
  if (scope == nullptr) return scalar(counter->fetch_add(count), DType::u64, {}, device);
  std::vector<TraceScope::Draws>& all = scope->draws_;
  auto draws = std::ranges::find_if(all, [&](const TraceScope::Draws& known) {
    return known.counter == counter && known.first.device() == device;
  });
  if (draws == all.end()) {
    draws = all.insert(draws,
                       {.counter = counter, .first = scope->placeholder(DType::u64, {}, device)});
  }
  const uint64_t earlier = std::exchange(draws->count, draws->count + count);
  return earlier == 0 ? draws->first : draws->first + earlier;
}

}  // namespace braze::frontend
