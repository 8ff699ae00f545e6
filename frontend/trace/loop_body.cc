#include "frontend/trace/loop_body.h"

#include <algorithm>

#include "braze/operators.h"
#include "frontend/trace/node.h"

namespace braze::frontend {
namespace {

// A loop whose length is unknown moves its generator on by this many streams for each of a step's.
// Multiples of it stay far apart (a Weyl sequence), so later draws do not meet the loop's.
constexpr uint64_t kStreamJump = 0x9e3779b97f4a7c15;

}  // namespace

Tensor undefined(DType dtype, const Shape& shape, Device device) {
  check_shape(shape);
  return record(ir::Op::kUndefined, dtype, shape, device, {});
}

void check_returned(const Tensors& tensors, const Tensors& expected, const char* what,
                    const char* expectation) {
  if (tensors.size() != expected.size()) {
    fail(what, " returns ", tensors.size(), tensors.size() == 1 ? " tensor" : " tensors", ", but ",
         expectation, " ", expected.size());
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Node& node = node_of(tensors[i]);
    check_same_device(expected[i], tensors[i]);
    if (node.dtype == expected[i].dtype() && node.shape == expected[i].shape()) continue;
    // The operation that has made it is the place to look.
    const bool is_made_here =
        node.is_tracer() && !node.is_stored() && node.site.location.line() != 0;
    const Site site{Call::name(), is_made_here ? node.site.location : Call::location()};
    throw Error(error_text(line_of(site),
                           absl::StrCat(what, " returns ", describe(tensors[i]), " as tensor ", i,
                                        ", but ", expectation, " ", describe(expected[i]))));
  }
}

int64_t common_length(const Tensors& sequences, int axis) {
  if (sequences.empty()) fail("needs at least one sequence");
  const auto length_of = [axis](const Tensor& x) { return x.shape()[normalize_axis(axis, x)]; };
  for (const Tensor& sequence : sequences) {
    check_same_device(sequences[0], sequence);
    if (length_of(sequence) != length_of(sequences[0])) {
      fail("the sequences ", describe(sequences[0]), " and ", describe(sequence),
           " differ in length along axis ", axis);
    }
  }
  return length_of(sequences[0]);
}

Tensor LoopBody::state(const Tensor& first) {
  if (!first_.empty()) check_same_device(first_[0], first);
  first_.push_back(first);
  // What has no elements never changes.
  return placeholders_.emplace_back(
      first.size() == 0 ? constant_like(0, first)
                        : scope_->placeholder(first.dtype(), first.shape(), first.device()));
}

Tensors LoopBody::state(const Tensors& first) {
  Tensors placeholders;
  placeholders.reserve(first.size());
  for (const Tensor& tensor : first) placeholders.push_back(state(tensor));
  return placeholders;
}

void LoopBody::add_next(const Tensors& values, const Tensors& state) {
  check_returned(values, state, "the body", "it was given");
  next_.insert(next_.end(), values.begin(), values.end());
}

bool LoopBody::is_outside(const Tensor& tensor) const {
  return node_of(tensor).trace < scope_->number();
}

std::optional<Tensor> LoopBody::changed_by(const Tensor& value) const {
  const Node& result = node_of(value);
  Node* node = &node_of(value);
  while (node->trace == scope_->number() &&
         (node->op == ir::Op::kUpdate || node->op == ir::Op::kReshape ||
          ir::kind(node->op) == ir::OpKind::kScatter)) {
    node = node->operands[0];
  }
  if (node->trace >= scope_->number() || node->shape != result.shape) return std::nullopt;
  return handle_on(*node);
}

void LoopBody::recapture(const Tensor& captured, const Tensor& same) {
  if (!recording_) return;
  for (Tensor& capture : recording_->captures) {
    if (Access::pointer(capture) == Access::pointer(captured)) capture = same;
  }
}

void LoopBody::close() {
  if (!scope_) return;
  // A loop needs some state, and collectives need the loop.
  const auto is_empty = [](const Tensor& x) { return x.size() == 0; };
  if (!scope_->effects().empty() && std::ranges::all_of(first_, is_empty)) {
    add_next(state(undefined(DType::u8, {}, scope_->effects()[0].device())));
    has_spare_state_ = true;
  }
  Tensors inputs;
  Tensors outputs;
  for (size_t i = 0; i < first_.size(); ++i) {
    if (first_[i].size() == 0) continue;
    inputs.push_back(placeholders_[i]);
    outputs.push_back(next_[i]);
  }
  if (!inputs.empty()) {
    for (const TraceScope::Draws& draws : scope_->draws()) {
      if (draws.first.device() != inputs[0].device()) continue;
      // A generator that did not outlive the body starts afresh in each step.
      const uint64_t count = draws.counter.use_count() > 1 ? draws.count : 0;
      draws_.push_back({draws.counter, draws.first, count});
      inputs.push_back(draws.first);
      outputs.push_back(count == 0 ? draws.first : draws.first + count);
    }
    recording_ = record_body(*scope_, inputs, outputs);
  }
  placeholders_.clear();
  next_.clear();
  scope_.reset();
}

Tensors LoopBody::finish(ir::Op op, const Tensor* count, std::optional<uint64_t> most_steps) {
  close();
  if (!recording_ || most_steps == 0) return std::move(first_);
  const Device device = first_[0].device();
  Tensors operands;
  std::ranges::copy_if(first_, std::back_inserter(operands),
                       [](const Tensor& x) { return x.size() > 0; });
  for (const TraceScope::Draws& draws : draws_) {
    operands.push_back(
        take_streams(draws.counter, draws.count * most_steps.value_or(kStreamJump), device));
  }
  if (count != nullptr) check_same_device(first_[0], *count);
  const Tensors results =
      record_call(op, Call::name(), *std::move(recording_), std::move(operands), count);
  auto result = results.begin();
  for (Tensor& part : first_) {
    if (part.size() > 0) part = *result++;
  }
  if (has_spare_state_) first_.pop_back();
  return std::move(first_);
}

Tensors LoopBody::repeat(int64_t count) && {
  if (first_.empty()) return {};
  const Tensor steps = scalar(count, DType::i64, {}, first_[0].device());
  return finish(ir::Op::kRepeat, &steps, count);
}

Tensors LoopBody::repeat(const Tensor& count) && {
  return finish(ir::Op::kRepeat, &count,
                count.dtype() == DType::boolean ? std::optional<uint64_t>(1) : std::nullopt);
}

Tensors LoopBody::while_first_is_true() && { return finish(ir::Op::kWhile, nullptr, std::nullopt); }

}  // namespace braze::frontend
