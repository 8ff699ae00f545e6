#include "ir/library/collective.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/library/attributes.h"
#include "support/readable.h"
#include "support/status.h"

namespace braze::ir {

template <class Visitor>
void visit_fields(Collective& collective, Visitor& form, Visitor& /*values*/) {
  form(collective.kind);
  form(collective.group);
  form(collective.ranks);
  form(collective.combination);
  form(collective.peer);
  for (Division* division : {&collective.split, &collective.join}) {
    form(division->axis);
    form(division->lengths);
  }
}

template <class Visitor>
void visit_fields(Exchange& exchange, Visitor& form, Visitor& values) {
  visit_fields(exchange.collective, form, values);
  form(exchange.traced.dtype);
  form(exchange.traced.shape);
}

namespace {

constexpr int64_t kMaxRanks = int64_t{1} << 24;

// `whole` has all of the axis, and `part` one rank's share of it.
bool divides(const Division& division, int64_t ranks, const Type& whole, const Type& part) {
  if (std::ssize(division.lengths) != ranks || division.axis < 0 || division.axis >= whole.rank())
    return false;
  int64_t left = whole.shape[division.axis];
  for (const int64_t length : division.lengths) {
    if (length < 0 || length > left) return false;
    left -= length;
  }
  return left == 0 && std::ranges::count(division.lengths, part.shape[division.axis]) > 0;
}

absl::Status verify_settings(const Collective& collective, DType dtype) {
  using enum CollectiveKind;
  const CollectiveKind kind = collective.kind;
  BRAZE_RETURN_IF_ERROR(require(kind <= kOpenShift && collective.combination <= Combination::kMin &&
                                    collective.group >= 0 && collective.ranks > 0 &&
                                    collective.ranks <= kMaxRanks,
                                "the kind or the group is invalid"));
  const bool is_shift = kind == kShift || kind == kOpenShift;
  BRAZE_RETURN_IF_ERROR(require(collective.peer < collective.ranks + (is_shift ? 1 : 0) &&
                                    collective.peer >= (is_shift ? -collective.ranks : 0),
                                "the root or the distance is out of range"));
  const bool combines =
      collective.combination == Combination::kSum ||
      (kind == kAllReduce && (collective.takes_extreme() ? !is_complex(dtype) : is_inexact(dtype)));
  BRAZE_RETURN_IF_ERROR(require(combines, "it cannot combine the values in that way"));
  return require(collective.split.exists() == (kind == kReduceScatter || kind == kAllToAll) &&
                     collective.join.exists() == (kind == kAllGather || kind == kAllToAll),
                 "the axes are not those of its kind");
}

std::string describe_division(const char* verb, const Division& division) {
  if (!division.exists()) return "";
  return absl::StrCat(", ", verb, " axis ", division.axis, " in parts of ",
                      division.is_even() ? absl::StrCat(division.lengths[0])
                                         : absl::StrJoin(division.lengths, "+"));
}

}  // namespace

bool Division::is_even() const {
  return std::ranges::adjacent_find(lengths, std::not_equal_to()) == lengths.end();
}

int64_t Division::start(int rank) const {
  return exists() ? std::reduce(lengths.begin(), lengths.begin() + rank) : 0;
}

Division Division::of(int64_t axis, int64_t length, int64_t ranks) {
  Division division{axis, Dims(ranks, length / ranks)};
  std::fill_n(division.lengths.begin(), length % ranks, length / ranks + 1);
  return division;
}

bool Collective::reduces() const {
  using enum CollectiveKind;
  return kind == kAllReduce || kind == kReduceScatter || kind == kReduceToRoot;
}

std::string_view Collective::name() const {
  constexpr auto kNames =
      std::to_array<std::string_view>({"all_reduce", "reduce_scatter", "reduce", "broadcast",
                                       "all_gather", "all_to_all", "shift", "shift"});
  return kNames[static_cast<size_t>(kind)];
}

Collective Collective::transposed() const {
  using enum CollectiveKind;
  Collective other = *this;
  std::swap(other.split, other.join);
  switch (kind) {
    case kReduceScatter:
    case kAllGather:
      other.kind = kind == kAllGather ? kReduceScatter : kAllGather;
      break;
    case kReduceToRoot:
    case kBroadcast:
      other.kind = kind == kBroadcast ? kReduceToRoot : kBroadcast;
      break;
    case kShift:
    case kOpenShift:
      other.peer = -peer;
      break;
    case kAllReduce:
    case kAllToAll:
      break;
  }
  return other;
}

Type Collective::result_type(Type operand, int rank) const {
  if (split.exists()) operand.shape[split.axis] = split.lengths[rank];
  if (join.exists()) operand.shape[join.axis] = join.total();
  return operand;
}

Dims Collective::attributes() const { return write_attributes(*this); }
Collective Collective::of(const Node& node) { return *read_attributes<Collective>(node); }
Dims Exchange::attributes() const { return write_attributes(*this); }
Exchange Exchange::of(const Node& node) { return *read_attributes<Exchange>(node); }

int64_t Exchange::unit() const {
  Dims shape = traced.shape;
  for (const Division* division : {&collective.split, &collective.join}) {
    if (division->exists()) shape[division->axis] = 1;
  }
  return product(shape) * (is_complex(traced.dtype) ? 2 : 1);
}

std::string Exchange::describe() const {
  using enum CollectiveKind;
  constexpr std::array kCombinations = {"sum", "mean", "max", "min"};
  std::string text(collective.name());
  if (collective.kind == kAllReduce)
    absl::StrAppend(&text, " (", kCombinations[static_cast<size_t>(collective.combination)], ")");
  std::vector<std::string> extents;
  for (int64_t axis = 0; axis < traced.rank(); ++axis) {
    const bool varies = axis == collective.join.axis && !collective.join.is_even();
    extents.push_back(varies ? "*" : absl::StrCat(traced.shape[axis]));
  }
  absl::StrAppend(&text, " of ", std::string(name(traced.dtype)), "[", absl::StrJoin(extents, ","),
                  "]", describe_division("splitting", collective.split),
                  describe_division("joining", collective.join));
  if (collective.kind == kBroadcast) absl::StrAppend(&text, " from rank ", collective.peer);
  if (collective.kind == kReduceToRoot) absl::StrAppend(&text, " to rank ", collective.peer);
  if (collective.kind == kShift) absl::StrAppend(&text, " by ", collective.peer);
  if (collective.kind == kOpenShift)
    absl::StrAppend(&text, " by ", collective.peer, " with open ends");
  return text;
}

int64_t bytes_given(const Graph& graph, const Node& exchange) {
  return Exchange::of(exchange).traced.size() == 0 ? 0 : graph[exchange.operands[0]].type.bytes();
}

absl::Status verify_collective(const Graph& graph, const Node& node) {
  const std::optional<Collective> collective = read_attributes<Collective>(node);
  BRAZE_RETURN_IF_ERROR(require(collective.has_value(), "the number of attributes is wrong"));
  Type type = graph[node.operands[0]].type;
  BRAZE_RETURN_IF_ERROR(verify_settings(*collective, type.dtype));
  BRAZE_RETURN_IF_ERROR(require(node.results.size() == 2 && node.results[1] == token_type() &&
                                    node.results[0].rank() == type.rank(),
                                "the results are wrong"));
  const Type& result = node.results[0];
  const auto& [split, join] = std::tie(collective->split, collective->join);
  BRAZE_RETURN_IF_ERROR(
      require((!split.exists() ||
               (split.axis != join.axis && divides(split, collective->ranks, type, result))) &&
                  (!join.exists() || divides(join, collective->ranks, result, type)),
              "the parts do not make up their axis"));
  for (const Division* division : {&split, &join}) {
    if (division->exists()) type.shape[division->axis] = result.shape[division->axis];
  }
  return require(type == result, "the result's type is wrong");
}

// A run compares the lengths with those of its rank.
absl::Status verify_exchange(const Graph& graph, const Node& node) {
  const std::optional<Exchange> exchange = read_attributes<Exchange>(node);
  BRAZE_RETURN_IF_ERROR(require(exchange.has_value() && is_known(exchange->traced.dtype),
                                "the attributes are wrong"));
  const Collective& collective = exchange->collective;
  BRAZE_RETURN_IF_ERROR(verify_settings(collective, exchange->traced.dtype));
  for (const Division* division : {&collective.split, &collective.join}) {
    BRAZE_RETURN_IF_ERROR(require(
        !division->exists() || (std::ssize(division->lengths) == collective.ranks &&
                                division->axis >= 0 && division->axis < exchange->traced.rank()),
        "an axis is invalid"));
  }
  return require(node.operands.size() <= 2 && node.results.size() == 2 &&
                     node.results[0].dtype == graph[node.operands[0]].type.dtype &&
                     node.results[1] == token_type(),
                 "the operands or the results are wrong");
}

std::string describe_collective(const Graph& graph, const Node& node) {
  return Exchange{Collective::of(node), graph[node.operands[0]].type}.describe();
}

std::string describe_exchange(const Graph& graph, const Node& node) {
  const Exchange exchange = Exchange::of(node);
  return absl::StrCat(exchange.describe(), ", among ",
                      support::counted(exchange.collective.ranks, "rank", "ranks"), "; gives ",
                      support::readable_bytes(bytes_given(graph, node)), " and takes ",
                      support::readable_bytes(bytes_taken(node)));
}

}  // namespace braze::ir
