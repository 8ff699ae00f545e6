#include "frontend/distributed/collectives.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "braze/manipulation.h"
#include "frontend/distributed/groups.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/operands.h"
#include "frontend/trace/recording.h"

namespace braze {

using namespace frontend;

Tensors frontend::record_collective(const ir::Collective& collective, const Tensor& x,
                                    ir::Dims shape) {
  check_shape(make_shape(shape));
  return record_results(ir::Op::kCollective,
                        {{to_ir(x.dtype()), std::move(shape)}, ir::token_type()}, x.device(), {x},
                        collective.attributes());
}

std::string frontend::own_rank() {
  return absl::StrCat(distributed::world().rank(), " of ", distributed::world().size());
}

namespace distributed {
namespace {

using ir::CollectiveKind;

Tensor communicate(ir::Collective collective, const Tensor& x, const Group& group) {
  collective.group = number_of(group);
  collective.ranks = group.size();
  const ir::Type result = collective.result_type({to_ir(x.dtype()), dims(x.shape())}, group.rank());
  return record_collective(collective, x, result.shape)[0];
}

// Collectives that run at once would each have a plan and a message of their own.
Tensors in_one_plan(absl::FunctionRef<Tensors(const Tensors&)> f, const Tensors& x) {
  const auto is_apart = [&](const Tensor& each) {
    return each.size() == 0 || each.device() != x[0].device();
  };
  if (TraceScope::is_any_open() || x.empty() || std::ranges::any_of(x, is_apart)) return f(x);
  return record_call(ir::Op::kCall, "collectives", record_function(f, x), x);
}

ir::Division shares_of(const Tensor& x, int axis, const Group& group) {
  axis = normalize_axis(axis, x);
  return ir::Division::of(axis, x.shape()[axis], group.size());
}

// The result's shape depends on the other ranks, so they are asked now.
ir::Division lengths_along(const Tensor& x, int axis, const Group& group) {
  ir::Division division{normalize_axis(axis, x)};
  std::vector<std::string> extents;
  for (const int64_t extent : x.shape()) extents.push_back(absl::StrCat(extent));
  std::string own = std::exchange(extents[division.axis], "*");
  const std::string purpose = absl::StrCat(Call::name(), " of ", describe(x.dtype()), "[",
                                           absl::StrJoin(extents, ","), "]");
  for (const std::string& length : share_notes(number_of(group), purpose, std::move(own)))
    division.lengths.push_back(std::stoll(length));
  return division;
}

Tensor reduced(Tensor x, Reduce how, const Group& group) {
  if (how < Reduce::sum || how > Reduce::min)
    fail("there is no reduction numbered ", static_cast<int>(how));
  static_assert(static_cast<ir::Combination>(Reduce::mean) == ir::Combination::kMean &&
                static_cast<ir::Combination>(Reduce::max) == ir::Combination::kMax);
  const ir::Collective collective{.combination = static_cast<ir::Combination>(how)};
  if (collective.takes_extreme() && is_complex(x.dtype()))
    fail("complex numbers have no largest or smallest, and this is ", describe(x));
  if (how == Reduce::mean) x = cast(x, as_float(x.dtype()));
  return communicate(collective, x, group);
}

}  // namespace

Tensor all_reduce(Input x, Reduce how, const Group& group) {
  const Call call("all_reduce", x.location());
  const Attendance attendance;
  return reduced(x.tensor(), how, group);
}

Tensors all_reduce(const Tensors& x, Reduce how, const Group& group, Location location) {
  const Call call("all_reduce", location);
  const Attendance attendance;
  const auto reduce_each = [&](Tensors values) {
    for (size_t i = values.size(); i-- > 0;) values[i] = reduced(values[i], how, group);
    return values;
  };
  return in_one_plan(reduce_each, x);
}

Tensor all_gather(Input x, int axis, const Group& group) {
  const Call call("all_gather", x.location());
  const Attendance attendance;
  const Tensor part = x.tensor().ndim() == 0 ? reshaped(x.tensor(), {1}) : x.tensor();
  return communicate({.kind = CollectiveKind::kAllGather, .join = lengths_along(part, axis, group)},
                     part, group);
}

Tensor reduce_scatter(Input x, int axis, const Group& group) {
  const Call call("reduce_scatter", x.location());
  const Attendance attendance;
  return communicate(
      {.kind = CollectiveKind::kReduceScatter, .split = shares_of(x.tensor(), axis, group)},
      x.tensor(), group);
}

Tensor all_to_all(Input x, int split_axis, int concat_axis, const Group& group) {
  const Call call("all_to_all", x.location());
  const Attendance attendance;
  const Tensor& whole = x.tensor();
  const int axis = normalize_axis(split_axis, whole);
  ir::Collective collective{.kind = CollectiveKind::kAllToAll};
  if (axis != normalize_axis(concat_axis, whole)) {
    collective.split = shares_of(whole, axis, group);
    collective.join = lengths_along(whole, concat_axis, group);
    return communicate(collective, whole, group);
  }
  const int64_t length = whole.shape()[axis];
  if (length % group.size() != 0) {
    fail("to split and join along the same axis, the ", group.size(),
         " ranks have to divide its length, and this is ", describe(whole));
  }
  ir::Dims blocks = dims(whole.shape());
  blocks[axis] /= group.size();
  blocks.insert(blocks.begin() + axis, group.size());
  collective.split = ir::Division::of(axis, group.size(), group.size());
  collective.join = ir::Division::of(axis + 1, length, group.size());
  return reshaped(communicate(collective, reshaped(whole, make_shape(blocks)), group),
                  whole.shape());
}

Tensor broadcast(Input x, int root, const Group& group) {
  const Call call("broadcast", x.location());
  const Attendance attendance;
  if (root < 0 || root >= group.size())
    fail("the root is ", root, ", but the group's ranks are 0 to ", group.size() - 1);
  return communicate({.kind = CollectiveKind::kBroadcast, .peer = root}, x.tensor(), group);
}

Tensor shift(Input x, int by, const Group& group) {
  const Call call("shift", x.location());
  const Attendance attendance;
  const int distance = (by % group.size() + group.size()) % group.size();
  return communicate({.kind = CollectiveKind::kShift, .peer = distance}, x.tensor(), group);
}

Tensor shard(Input x, int axis, const Group& group) {
  const Call call("shard", x.location());
  if (TraceScope::is_any_open()) TraceScope::note_shard(own_rank());
  const ir::Division shares = shares_of(x.tensor(), axis, group);
  return along_axis(x.tensor(), static_cast<int>(shares.axis),
                    slice(shares.start(group.rank()), shares.start(group.rank() + 1)));
}

Tensor with_halo(Input part, Int width, int axis, Periodic periodic, const Group& group) {
  const Call call("with_halo", part.location());
  const Attendance attendance;
  const Tensor& x = part.tensor();
  axis = normalize_axis(axis, x);
  const int64_t layers = width.value;
  const int64_t length = x.shape()[axis];
  if (layers < 0 || layers > length) {
    fail("the width is ", layers, ", but must be from 0 to the length of each rank's part; rank ",
         group.rank(), " has ", describe(x));
  }
  if (layers == 0) return x;
  // Its edges are needed now, and all of it soon.
  if (!TraceScope::is_any_open()) x.eval();
  const CollectiveKind kind =
      periodic == Periodic::yes ? CollectiveKind::kShift : CollectiveKind::kOpenShift;
  const auto exchange = [&](const Tensors& own) {
    const Tensor last = along_axis(own[0], axis, slice(length - layers, length));
    const Tensor first = along_axis(own[0], axis, slice(0, layers));
    return Tensors{communicate({.kind = kind, .peer = 1}, last, group),
                   communicate({.kind = kind, .peer = -1}, first, group)};
  };
  const Tensors halos = in_one_plan(exchange, {x});
  return concat({halos[0], x, halos[1]}, axis);
}

}  // namespace distributed
}  // namespace braze
