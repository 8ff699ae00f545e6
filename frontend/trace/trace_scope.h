// The tracing of one function, on placeholders. Scopes nest: a function that is traced within
// another may use the outer one's tracers, which it then captures like any other tensor.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "braze/tensor.h"

namespace braze::frontend {

// The next unused Philox stream of a generator.
using StreamCounter = std::shared_ptr<std::atomic<uint64_t>>;

// Reserves `count` streams, and gives the first as a u64[]. Within a scope the draws count from a
// placeholder, and leave their generator as it is.
Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device);

// It belongs to the thread that makes it.
class TraceScope {
 public:
  struct Draws {
    StreamCounter counter;
    Tensor first;  // the placeholder
    uint64_t count = 0;
  };

  enum class Kind : uint8_t {
    kFunction,    // it has what depends on its placeholders, and the temporaries that those need
    kLoopBody,    // it has all its operations, since they must not run unless the body does
    kMapped,      // it has only what depends on its placeholders or its draws
    kDerivative,  // it has only what depends on its placeholders, and its draws are the caller's
  };

  explicit TraceScope(Kind kind = Kind::kFunction, int64_t examples = 1);
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;
  ~TraceScope();

  static bool is_any_open();
  static TraceScope* innermost();  // or null
  // For how many examples the open kMapped scopes will repeat what is being traced.
  static double examples();
  [[nodiscard]] Kind kind() const { return kind_; }
  // See Node::trace. An inner scope's is the higher.
  [[nodiscard]] uint64_t number() const { return number_; }
  [[nodiscard]] bool is_within(uint64_t outer_number) const;
  static bool is_open(uint64_t number);  // on this thread
  // The operations that the function records have a higher Node::order.
  [[nodiscard]] uint64_t opened_at() const { return opened_at_; }
  [[nodiscard]] const std::vector<Draws>& draws() const { return draws_; }
  // See effects.h. One with several results stands here itself.
  [[nodiscard]] const Tensors& effects() const { return effects_; }
  void add_effect(Tensor effect) { effects_.push_back(std::move(effect)); }

  // Every open function now depends on which rank it is traced for.
  static void note_shard(const std::string& owner);
  [[nodiscard]] const std::string& shard_owner() const { return shard_owner_; }

  // A parameter that has a type but no value. What depends on it is a tracer, which is never
  // flushed, and throws when evaluated.
  [[nodiscard]] Tensor placeholder(DType dtype, const Shape& shape, Device device) const;
  // One like each of the examples, which have to be on one device.
  [[nodiscard]] Tensors placeholders(absl::Span<const Tensor> examples) const;

 private:
  friend Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device);

  TraceScope* outer_;
  Kind kind_;
  double examples_;
  uint64_t number_;
  uint64_t outer_body_;
  uint64_t opened_at_;
  std::vector<Draws> draws_;
  Tensors effects_;
  std::string shard_owner_;
};

}  // namespace braze::frontend
