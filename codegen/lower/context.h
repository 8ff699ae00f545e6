// What all parts of lowering share while one kernel is built.
#pragma once

#include <cstdint>
#include <string_view>

#include "codegen/lower/addressing.h"
#include "codegen/lower/builder.h"
#include "ir/plan.h"

namespace braze::codegen {

using ir::NodeId;

struct Context {
  Context(const ir::Plan& whole, const ir::Part& part, DType index_type);

  Memory input(NodeId id);
  Memory output(NodeId id);
  // Global memory through which the blocks of this launch talk.
  Memory scratch(std::string_view name, DType dtype, int64_t elements);
  Memory arrival_counters();
  Memory fault_flag(NodeId id);
  // With no elements, a view of the launch's dynamic shared memory.
  Memory shared(std::string_view name, DType dtype, int64_t elements);

  const ir::Plan& plan;
  const ir::Graph& graph;
  const ir::Group& group;
  const ir::Schedule& schedule;
  const ir::Target& target;
  bool simt;
  int warp_size;

  Builder b;
  Addressing addressing;
  ir::IndexPool& pool;

  // Where blocks share a row and do not cooperate, a first launch leaves their totals in the
  // scratch, and a second takes them from there.
  enum class Round : uint8_t { kOnly, kFirst, kSecond };
  Round round = Round::kOnly;

  int64_t scratch_bytes = 0;
  bool blocks_wait = false;
  int64_t dynamic_shared_bytes = 0;
};

}  // namespace braze::codegen
