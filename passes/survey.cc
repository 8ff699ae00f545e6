#include "passes/survey.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "ir/accesses.h"
#include "passes/tuning.h"

namespace braze::passes {
namespace {

using ir::Atom;
using ir::Index;

constexpr size_t kMaxAxes = 8;
// A stream this many times smaller than the largest is served by the caches.
constexpr double kLightStream = 8;

struct Probe {
  ir::Coordinates variables;
  std::vector<ir::Access> accesses;
};

Probe probe(ir::IndexPool& pool, const ir::Graph& graph, const ir::Group& group,
            const std::vector<Survey::Axis>& axes) {
  Probe result;
  std::array<ir::Coordinates, 2> at;
  std::array<ir::Dims, 2> shapes;
  for (const Survey::Axis& axis : axes) {
    result.variables.push_back(pool.variable(std::ssize(result.variables), axis.extent));
    at[axis.reduced].push_back(result.variables.back());
    shapes[axis.reduced].push_back(axis.extent);
  }
  const ir::Point point = ir::Point::of(pool, group.domain, at[0], shapes[0], at[1], shapes[1]);
  result.accesses = ir::accesses(pool, graph, group, point);
  return result;
}

// Cuts each axis where the accesses take digits of it.
std::vector<Survey::Axis> refine(const ir::IndexPool& pool, const Probe& probe,
                                 const std::vector<Survey::Axis>& axes) {
  std::vector<Survey::Axis> refined;
  for (size_t axis = axes.size(); axis-- > 0;) {
    std::set<int64_t> cuts;
    for (const ir::Access& access : probe.accesses) {
      pool.visit(access.index, [&](const Atom& atom) {
        if (atom.kind != Atom::Kind::kDigit || atom.inner != probe.variables[axis]) return;
        cuts.insert({atom.divisor, atom.divisor * atom.modulus});
      });
    }
    int64_t inner = 1;
    for (const int64_t cut : cuts) {
      if (cut <= inner || cut >= axes[axis].extent || cut % inner != 0 ||
          axes[axis].extent % cut != 0 || refined.size() >= kMaxAxes) {
        continue;
      }
      refined.push_back({cut / inner, axes[axis].reduced});
      inner = cut;
    }
    refined.push_back({axes[axis].extent / inner, axes[axis].reduced});
  }
  std::ranges::reverse(refined);
  return refined;
}

Survey::Stream measure(const ir::IndexPool& pool, const ir::Graph& graph, const Survey& survey,
                       const Probe& probe, const ir::Access& access) {
  const ir::Node& node = graph[access.node];
  const int element_bytes = byte_size(node.type.dtype);
  Survey::Stream stream{
      .node = access.node, .element_bytes = element_bytes, .bytes = 1.0 * element_bytes};
  for (int axis = 0; axis < survey.rank(); ++axis) {
    stream.strides.push_back(pool.stride(access.index, probe.variables[axis]));
    if (stream.strides.back() != 0) stream.bytes *= static_cast<double>(survey.axes[axis].extent);
  }
  const int alignment =
      node.op == ir::Op::kParameter ? ir::parameter_info(node).alignment : ir::kMaxAlignment;
  stream.start_multiple = std::max(1, alignment / element_bytes);
  int64_t start = pool[access.index].constant();
  for (const ir::Term& term : pool[access.index].terms) {
    const Atom& atom = pool.atom(term.atom);
    if (atom.kind == Atom::Kind::kUnrolled) {
      stream.bytes *= static_cast<double>(atom.high + 1);
    } else if (atom.kind != Atom::Kind::kVariable) {
      stream.start_multiple = std::gcd(stream.start_multiple, term.coefficient * atom.multiple);
    } else if (term.coefficient == -1) {
      ++start;  // a reversed run ends on the boundary
    }
  }
  stream.start_multiple = std::gcd(stream.start_multiple, start);
  return stream;
}

// Short axes are passed over: a thread takes them whole.
void add_traffic(Survey& survey, const Survey::Stream& stream) {
  int densest = -1;
  for (int axis = 0; axis < survey.rank(); ++axis) {
    const int64_t stride = std::abs(stream.strides[axis].value_or(0));
    if (stride == 0 ||
        (!survey.axes[axis].reduced && survey.axes[axis].extent <= tuning::kShortAxis)) {
      continue;
    }
    if (densest < 0 || stride <= std::abs(*stream.strides[densest])) densest = axis;
  }
  if (densest >= 0) survey.axes[densest].traffic += stream.bytes;
}

}  // namespace

Survey Survey::of(const ir::Graph& graph, const ir::Group& group) {
  Survey survey;
  for (const ir::Domain::Axis& axis : group.domain.axes) {
    survey.axes.push_back({axis.extent, axis.reduced});
  }
  ir::IndexPool pool;
  Probe found = probe(pool, graph, group, survey.axes);
  if (auto refined = refine(pool, found, survey.axes); refined.size() > survey.axes.size()) {
    survey.axes = std::move(refined);
    found = probe(pool, graph, group, survey.axes);
  }
  for (const ir::Access& access : found.accesses) {
    Stream stream = measure(pool, graph, survey, found, access);
    stream.is_input = std::ranges::binary_search(group.inputs, access.node);
    add_traffic(survey, stream);
    survey.streams.push_back(std::move(stream));
  }
  survey.draws_random_bits =
      std::ranges::any_of(ir::computed_nodes(graph, group),
                          [&](ir::NodeId id) { return graph[id].op == ir::Op::kRandomBits; });
  return survey;
}

bool Survey::is_heavy(const Stream& stream) const {
  const auto elements = [](const Stream& of) { return of.bytes / of.element_bytes; };
  return std::ranges::all_of(streams, [&](const Stream& other) {
    return elements(stream) * kLightStream > elements(other);
  });
}

int Survey::loaded_bytes() const {
  int bytes = 0;
  for (const Stream& stream : streams) {
    if (stream.is_input && is_heavy(stream)) bytes += stream.element_bytes;
  }
  return bytes;
}

int Survey::densest_axis() const {
  int best = rank() - 1;
  if (best > 0 && !axes[best].reduced && axes[best].extent <= tuning::kShortAxis) --best;
  for (int axis = best - 1; axis >= 0; --axis) {
    if (axes[axis].traffic > axes[best].traffic) best = axis;
  }
  return best;
}

int Survey::widest_run() const {
  int widest = 0;
  for (const Stream& stream : streams) {
    if (is_heavy(stream)) widest = std::max(widest, stream.element_bytes);
  }
  const int run = widest == 0 ? 1 : ir::kMaxAlignment / widest;
  return draws_random_bits ? std::max(run, ir::kPhiloxWords) : run;
}

double Survey::wide_share(int axis, int run) const {
  double wide = 0;
  double all = 0;
  for (const Stream& stream : streams) {
    if (stream.strides[axis] == 0) continue;
    const int width = std::min(run, ir::kMaxAlignment / stream.element_bytes);
    bool aligned =
        stream.start_multiple % width == 0 && std::abs(stream.strides[axis].value_or(0)) == 1;
    for (int other = 0; other < rank(); ++other) {
      aligned &= other == axis || stream.strides[other].value_or(0) % width == 0;
    }
    all += stream.bytes;
    if (aligned) wide += stream.bytes;
  }
  return all == 0 ? 1 : wide / all;
}

const Survey::Stream* Survey::densest_stream(int axis) const {
  const Stream* best = nullptr;
  for (const Stream& stream : streams) {
    const bool regular = std::ranges::count(stream.strides, std::optional<int64_t>()) == 0;
    if (regular && stream.strides[axis] == 1 && (best == nullptr || stream.bytes > best->bytes)) {
      best = &stream;
    }
  }
  return best;
}

bool Survey::reuses_operands() const {
  double points = 1;
  for (const Axis& axis : axes) points *= static_cast<double>(axis.extent);
  return !streams.empty() && std::ranges::all_of(streams, [&](const Stream& stream) {
    return stream.bytes / stream.element_bytes * 2 < points;
  });
}

}  // namespace braze::passes
