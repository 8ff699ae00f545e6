// What one kernel computes (Group), and how that work is dealt to threads (Schedule).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace braze::ir {

// A row-major iteration space whose axes are kept or reduced. The kept axes together number the
// rows, and the reduced axes the positions within a row. Axes of extent 1 are left out and
// neighbours of one sort are merged, so equal spaces compare equal.
struct Domain {
  struct Axis {
    int64_t extent;
    bool reduced;
    bool operator==(const Axis&) const = default;
  };
  absl::InlinedVector<Axis, 3> axes;

  static Domain of(const Dims& shape, absl::Span<const int64_t> reduced_axes = {});

  [[nodiscard]] int64_t rows() const;
  [[nodiscard]] int64_t row_length() const;
  [[nodiscard]] int64_t size() const { return rows() * row_length(); }
  bool operator==(const Domain&) const = default;
};

// A value that a kernel computes exactly once for each of its elements.
struct Member {
  NodeId node = kNoNode;
  bool per_row = false;  // one element for each row, rather than for each point of the domain
  int stage = 0;         // how many passes along the row must end before its inputs are known
  bool stored = false;
};

// Every node between the members and the inputs is recomputed wherever it is used.
struct Group {
  Domain domain;
  std::vector<Member> members;  // operands first
  std::vector<NodeId> inputs;   // read from memory
};

// How one axis is dealt out. A block covers threads * run * repeats positions, and thread t takes
// the positions (repeat * threads + t) * run + i for i below `run`.
struct Tile {
  int64_t extent = 1;
  int threads = 1;
  int run = 1;  // neighbours in one thread, whose accesses become one wide access
  int repeats = 1;

  [[nodiscard]] int64_t span() const { return int64_t{threads} * run * repeats; }
};

struct Schedule {
  enum class Kind : uint8_t { kElementwise, kReduce, kScan };
  // Where a row waits between passes.
  enum class Residence : uint8_t { kRegisters, kShared, kMemory };

  Kind kind = Kind::kElementwise;
  std::vector<Tile> rows;     // the kept axes, outermost first
  int fastest_row_axis = -1;  // its threads are neighbours; negative: the innermost axis
  int row_steps = 1;          // tiles of rows that one block takes in turn

  Tile along;                  // the row itself
  bool along_fastest = false;  // neighbouring threads share a row
  Residence residence = Residence::kMemory;
  std::vector<NodeId> cached;  // the inputs kept in shared memory
  // The input whose alignment decides where a row's wide accesses start, if rows start unevenly.
  NodeId aligned_to = kNoNode;
  bool ragged = false;  // some positions lie outside the whole runs, and are taken one by one
  int64_t splits = 1;   // blocks that share one row
};

std::string describe(const Schedule& schedule);

}  // namespace braze::ir
