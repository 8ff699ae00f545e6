// What one stage of a stencil kernel computes and reads for each of its elements.
#pragma once

#include <optional>
#include <vector>

#include "ir/schedule.h"
#include "ir/tuning.h"

namespace braze::passes {

struct Footprint {
  // Where an element reads an input or an earlier stage.
  struct Reach {
    // The position on this axis of the source, less the reader's own on the axis that it follows.
    struct Axis {
      int follows = ir::kNoAxis;
      ir::Range offsets;
    };
    ir::NodeId source;
    bool is_staged;
    std::vector<Axis> axes;
  };

  // The elements of one node that an interior element needs, where they all move alike.
  struct Neighbours {
    ir::NodeId node;
    bool is_loaded;
    bool is_staged;
    ir::Dims strides;                // along the reader's axes
    int64_t multiple;                // of the position of a row's start, apart from `positions`
    std::vector<int64_t> positions;  // row-major, ascending
  };

  ir::Dims shape;
  std::vector<ir::Range> interior;  // by axis: the positions that need no border
  std::vector<Reach> reaches;
  std::vector<Neighbours> neighbours;

  // `nodes` are one of the group's stages, or its members. There is no footprint if they hold a
  // reduction, or if neighbouring elements read memory far apart: other schedules suit those.
  static std::optional<Footprint> of(const ir::Graph& graph, const ir::Group& group,
                                     const std::vector<ir::NodeId>& nodes,
                                     const ir::Tuning& tuning);
};

}  // namespace braze::passes
