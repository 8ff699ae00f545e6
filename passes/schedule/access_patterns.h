// How a group's accesses move along the axes of its domain: what a schedule is chosen from.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/schedule.h"

namespace braze::passes {

struct AccessPatterns {
  struct Axis {
    int64_t extent;
    bool reduced;
    double traffic = 0;  // the bytes of the accesses that are densest along this axis
  };

  struct Access {
    ir::NodeId node;
    bool is_input;
    int element_bytes;
    double bytes;                                            // distinct ones, over the whole domain
    absl::InlinedVector<std::optional<int64_t>, 4> strides;  // nothing where it is irregular
    // In elements: what the address of the domain's first point is a multiple of, in every run.
    int64_t start_multiple;
    double unrolled = 1;  // the elements that one point reads, in short reductions
  };

  // The domain's axes, cut wherever an access changes its stride.
  std::vector<Axis> axes;
  std::vector<Access> accesses;
  bool has_windows = false;  // whose taps neighbouring rows share
  bool draws_random_bits = false;
  const ir::ScheduleTuning& tuning;

  static AccessPatterns of(const ir::Graph& graph, const ir::Group& group,
                           const ir::ScheduleTuning& tuning);

  // The views that the members read at their own point, and whose loads are all denser along `axis`
  // than along the last.
  [[nodiscard]] std::vector<ir::NodeId> views_dense_along(int axis, const ir::Graph& graph,
                                                          const ir::Group& group) const;

  [[nodiscard]] int rank() const { return static_cast<int>(axes.size()); }
  // Whether the access is among those that the kernel's time depends on.
  [[nodiscard]] bool is_heavy(const Access& pattern) const;
  // Of the heavy inputs, at one point.
  [[nodiscard]] int loaded_bytes() const;
  // The axis that neighbouring threads should walk.
  [[nodiscard]] int densest_axis() const;
  // The elements in one wide access of the heavy accesses.
  [[nodiscard]] int widest_vector() const;
  // Whether vectors of this width along `axis` would access most of the bytes widely.
  [[nodiscard]] bool is_mostly_wide(int axis, int vector_width) const;
  // The heaviest access with a stride of 1 on `axis`, and a regular one elsewhere.
  [[nodiscard]] const Access* densest_access(int axis) const;
  // Whether some access moves both along a row and from row to row. If none does, a thread can take
  // a whole row, and its warp's accesses are still coalesced.
  [[nodiscard]] bool streams_rows() const;
  // Whether an input that is read only a few times has a long row of its own for each of the
  // domain's. Threads then have to share each row, or their loads are not coalesced.
  [[nodiscard]] bool streams_long_rows() const;
  // Whether every operand is much smaller than the domain, so that arithmetic is the limit.
  [[nodiscard]] bool reuses_operands() const;
};

}  // namespace braze::passes
