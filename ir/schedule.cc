#include "ir/schedule.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace braze::ir {

Domain Domain::of(const Dims& shape, absl::Span<const int64_t> reduced_axes) {
  Domain domain;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const bool reduced = std::ranges::count(reduced_axes, axis) > 0;
    if (!domain.axes.empty() && domain.axes.back().reduced == reduced) {
      domain.axes.back().extent *= shape[axis];
    } else {
      domain.axes.push_back({shape[axis], reduced});
    }
  }
  return domain;
}

Dims Domain::extents() const {
  Dims result;
  for (const Axis& axis : axes) result.push_back(axis.extent);
  return result;
}

Dims Domain::extents(bool reduced) const {
  Dims result;
  for (const Axis& axis : axes) {
    if (axis.reduced == reduced) result.push_back(axis.extent);
  }
  return result;
}

int Group::passes() const {
  int last = 0;
  for (const Member& member : members) {
    if (!member.per_row) last = std::max(last, member.stage);
  }
  return last + 1;
}

int64_t StencilStage::size() const {
  int64_t result = 1;
  for (const Axis& axis : axes) result *= axis.length;
  return result;
}

int Schedule::row_threads() const {
  int result = 1;
  for (const Tile& tile : rows) result *= tile.threads;
  return result;
}

int64_t Schedule::row_tiles() const {
  int64_t result = 1;
  for (const Tile& tile : rows) result *= tile.count();
  return result;
}

std::string_view family(const Schedule& schedule) {
  if (schedule.is_contraction()) return "matrix";
  if (schedule.kind == Schedule::Kind::kScan) return "scan";
  if (schedule.kind == Schedule::Kind::kStencil) return "stencil";
  if (schedule.kind == Schedule::Kind::kFourier) return "transform";
  if (schedule.kind == Schedule::Kind::kReduce) return schedule.inner_fastest ? "rows" : "columns";
  return schedule.rows.empty() ? "elementwise" : "tiled";
}

std::string describe(const Schedule& schedule) {
  if (schedule.is_contraction()) {
    return absl::StrCat(
        "tiles of ", schedule.rows[1].span(), "x", schedule.rows[2].span(),
        kScheduleRules[static_cast<size_t>(schedule.rule)].execution != Execution::kSimt
            ? ", "
            : " on tensor cores, ",
        schedule.matrix.depth, " of ", schedule.inner.extent,
        schedule.kind == Schedule::Kind::kAttention ? " keys" : " terms", " at a time",
        schedule.splits > 1 ? absl::StrCat(", split over ", schedule.splits, " blocks") : "");
  }
  std::string text(family(schedule));
  if (schedule.kind == Schedule::Kind::kStencil) {
    const auto list = [](const StencilStage& stage, auto field) {
      return absl::StrJoin(stage.axes, "x", [&](std::string* out, const StencilStage::Axis& axis) {
        absl::StrAppend(out, axis.*field);
      });
    };
    for (const StencilStage& stage : schedule.stages) {
      absl::StrAppend(&text, &stage == schedule.stages.data() ? ", tiles of " : ", then ",
                      list(stage, &StencilStage::Axis::length), " in patches of ",
                      list(stage, &StencilStage::Axis::patch));
    }
    return text;
  }
  if (schedule.kind == Schedule::Kind::kFourier) {
    for (const TransformStage& stage : schedule.transforms) {
      absl::StrAppend(&text, &stage == schedule.transforms.data() ? " of " : " and then ",
                      absl::StrJoin(stage.radices, "x"));
    }
    return absl::StrCat(text, ", ", schedule.rows.back().span(), " in each block");
  }
  const Tile& inner = schedule.inner;
  if (schedule.kind == Schedule::Kind::kElementwise) {
    absl::StrAppend(&text, ", blocks of ");
    for (const Tile& tile : schedule.rows) absl::StrAppend(&text, tile.span(), "x");
    absl::StrAppend(&text,
                    schedule.looped ? ceil_div(inner.extent, schedule.splits) : inner.span());
  } else {
    absl::StrAppend(&text, " of ", inner.extent, ", ", inner.threads,
                    inner.threads == 1 ? " thread" : " threads", " each");
    if (schedule.line > 0) absl::StrAppend(&text, ", in lines of ", schedule.line);
    if (schedule.splits > 1) absl::StrAppend(&text, ", split over ", schedule.splits, " blocks");
    if (schedule.kind == Schedule::Kind::kReduce) {
      absl::StrAppend(&text, !schedule.cached.empty() ? ", in shared memory"
                             : schedule.looped        ? ", looped"
                                                      : ", in registers");
    }
  }
  const int vector_width = schedule.inner_fastest || schedule.rows.empty()
                               ? inner.vector_width
                               : schedule.rows.back().vector_width;
  if (vector_width > 1) absl::StrAppend(&text, ", runs of ", vector_width);
  if (schedule.ragged) absl::StrAppend(&text, " with ragged ends");
  return text;
}

}  // namespace braze::ir
