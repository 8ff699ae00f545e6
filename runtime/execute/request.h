// What an evaluation, a replay and a bound run ask of the runtime: a graph, and its arguments.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"
#include "runtime/device/faults.h"
#include "support/digest.h"

namespace braze::runtime {

class PlanCache;

// A graph that need not exist until someone asks for it. One that has run before is found by its
// key alone. Only the thread that runs it calls these.
class Computation {
 public:
  [[nodiscard]] virtual support::Digest key() const = 0;  // see ir/graph_key.h
  // A request overrides its scalars, and the alignment and donation of its parameters.
  [[nodiscard]] virtual const ir::Graph& graph() const = 0;
  [[nodiscard]] virtual ir::SourceLine line(ir::NodeId origin) const = 0;

 protected:
  ~Computation() = default;
};

// A graph that exists already. Any thread may use it.
class WholeGraph final : public Computation {
 public:
  explicit WholeGraph(const ir::Graph& graph);  // `graph` outlives this
  explicit WholeGraph(ir::Graph&& graph) = delete;

  [[nodiscard]] support::Digest key() const override { return key_; }
  [[nodiscard]] const ir::Graph& graph() const override { return graph_; }
  [[nodiscard]] ir::SourceLine line(ir::NodeId origin) const override;

 private:
  const ir::Graph& graph_;
  support::Digest key_;
};

struct Argument {
  const Value* value = nullptr;
  bool donated = false;  // nothing else refers to the buffer, so the run may overwrite it
};

// One for each value, which must then stay where it is. None is donated.
std::vector<Argument> kept_arguments(absl::Span<const Value> values);

struct Request {
  const Computation& computation;
  absl::Span<const Argument> arguments;  // by ir::ParameterInfo::number
  absl::Span<const ir::Bits> scalars;
  PlanCache* plans = nullptr;  // the caller's own, or else the device's
};

// The graph that is planned for it.
ir::Graph graph_of(const Request& request);

}  // namespace braze::runtime
