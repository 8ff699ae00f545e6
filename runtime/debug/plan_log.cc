#include "runtime/debug/plan_log.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "ir/attributes.h"
#include "ir/custom.h"
#include "ir/function.h"
#include "ir/source_lines.h"
#include "runtime/debug/log.h"
#include "support/fork_gate.h"
#include "support/lru_cache.h"
#include "support/readable.h"

namespace braze::runtime {
namespace {

using absl::StrCat;
using ir::NodeId;
using ir::Op;

constexpr int64_t kRememberedNodes = int64_t{1} << 19;

std::string subject(const Device& device, const ir::Graph& graph) {
  const std::string lines = to_string(lines_of(graph, graph.outputs, graph));
  return StrCat(lines, lines.empty() ? "" : ": ", to_string(device.id()));
}

std::string the(const ir::Graph& graph, NodeId id) {
  const ir::Node& node = graph[id];
  const std::string name = node.op == Op::kParameter   ? "input"
                           : ir::has_function(node.op) ? ir::callee(graph, node).name
                                                       : std::string(ir::name(node.op));
  return StrCat("the ", name, at_line(graph, node.origin));
}

// Of the function or the source that the node names, if any.
support::Digest named_digest(const ir::Graph& graph, const ir::Node& node) {
  if (ir::has_function(node.op)) return ir::callee(graph, node).digest;
  return ir::is_custom(node.op) ? graph.sources[ir::source_number(node)]->digest
                                : support::Digest();
}

// Empty if the two nodes are the same.
std::string node_change(const ir::Graph& old, const ir::Graph& graph, NodeId id) {
  const ir::Node& before = old[id];
  const ir::Node& now = graph[id];
  if (before.op != now.op ||
      (now.op == Op::kCall && ir::callee(old, before).name != ir::callee(graph, now).name))
    return StrCat(the(graph, id), " stands where ", the(old, id), " did");
  if (before.result_types() != now.result_types()) {
    return StrCat(the(graph, id), " is ", ir::to_string(now.result_types()), ", and was ",
                  ir::to_string(before.result_types()));
  }
  if (before.operands != now.operands) return StrCat(the(graph, id), " has other operands");
  if (before.attributes == now.attributes && named_digest(old, before) == named_digest(graph, now))
    return "";
  if (now.op == Op::kSlice || now.op == Op::kUpdate) {
    return StrCat(the(graph, id), " has another step, or a start that is aligned differently");
  }
  if (now.op != Op::kParameter) return StrCat(the(graph, id), " has other axes or settings");
  const ir::ParameterInfo was = ir::parameter_info(before);
  const ir::ParameterInfo is = ir::parameter_info(now);
  if (was.alignment != is.alignment) {
    return StrCat(the(graph, id), " is aligned to ", is.alignment, " bytes, and was to ",
                  was.alignment);
  }
  return StrCat(the(graph, id), is.donated ? " may now" : " may no longer", " be overwritten");
}

// The graphs are the same but for their scalars. `old` has the guards of its plan.
std::string scalar_change(const ir::Graph& old, const ir::Graph& graph) {
  for (const ir::Guard& guard : old.guards) {
    if (guard.holds(graph.scalars)) continue;
    const int slot =
        old.scalars[guard.slot] != graph.scalars[guard.slot] ? guard.slot : guard.other_slot;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op != Op::kScalar || ir::scalar_slot(graph[id]) != slot) continue;
      const ir::DType dtype = graph[id].type.dtype;
      return StrCat(the(graph, id), " is ", ir::to_double(graph.scalars[slot], dtype), ", and was ",
                    ir::to_double(old.scalars[slot], dtype), ", which matters to a rewrite");
    }
    return "an offset has changed, which matters to a rewrite";
  }
  return "the earlier plan has left the cache, or was made for another Program or debug mode";
}

std::string change(const ir::Graph& old, const ir::Graph& graph) {
  for (NodeId id = 0; id < std::min(old.size(), graph.size()); ++id) {
    if (std::string text = node_change(old, graph, id); !text.empty()) return text;
  }
  if (old.size() != graph.size() || old.scalars.size() != graph.scalars.size()) {
    return StrCat("the graph has ", graph.size(), " nodes, and had ", old.size());
  }
  if (old.outputs != graph.outputs) return "other values are stored";
  return scalar_change(old, ir::inline_calls(graph));
}

}  // namespace

void log_new_plan(const Device& device, const ir::Graph& graph, const ir::Plan& plan,
                  double seconds) {
  static constinit std::mutex mutex;
  static auto* const kEarlier = new support::LruCache<ir::Graph>(kRememberedNodes);
  const std::string start = subject(device, graph);
  std::string text =
      StrCat(start, ": planned ", support::counted(std::ssize(plan.steps), "step", "steps"), " in ",
             support::readable_seconds(seconds));
  ir::Graph remembered = graph;
  remembered.guards = plan.graph.guards;

  const support::Lock lock(mutex);
  if (const ir::Graph* old = kEarlier->find(support::Digest::of(start))) {
    absl::StrAppend(&text, ", again because ", change(*old, graph));
  }
  kEarlier->put(support::Digest::of(start), std::move(remembered), graph.size());
  log_line(text);
}

void log_reused_plan(const Device& device, const ir::Graph& graph) {
  log_line(subject(device, graph) + ": found the plan in the cache");
}

}  // namespace braze::runtime
