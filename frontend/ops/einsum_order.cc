#include "frontend/ops/einsum_order.h"

#include <algorithm>
#include <optional>
#include <tuple>

namespace braze::frontend {
namespace {

// Sizes are doubles, since those of a bad pair can pass the range of an integer.
struct Candidate {
  ir::Dims labels;
  double size = 1;
  double operand_sizes = 0;
  double multiplications = 1;
  bool is_outer_product = true;
};
using Rank = std::tuple<bool, double, double>;  // the lowest wins

class Network {
 public:
  Network(std::vector<ir::Dims> terms, const ir::Dims& output,
          const std::map<int64_t, int64_t>& extents)
      : terms_(std::move(terms)), extents_(extents) {
    for (const ir::Dims& term : terms_) count(term, 1);
    count(output, 1);
    // An intermediate that is no larger than an operand or the result costs little memory.
    largest = size_of(output);
    for (const ir::Dims& term : terms_) largest = std::max(largest, size_of(term));
  }

  void contract_all(Rank (*rank)(const Candidate&)) {
    while (terms_.size() > 1) {
      std::optional<std::pair<Rank, Contraction>> best;
      for (size_t second = 1; second < terms_.size(); ++second) {
        for (size_t first = 0; first < second; ++first) {
          const Rank own = rank(candidate({first, second}));
          if (!best || own < best->first) best = {own, {first, second}};
        }
      }
      contract(best.value().second);
    }
  }

  std::vector<Contraction> order;
  double largest = 0;
  double multiplications = 0;

 private:
  void count(const ir::Dims& labels, int change) {
    for (const int64_t label : labels) holders_[label] += change;
  }

  [[nodiscard]] double size_of(const ir::Dims& labels) const {
    double size = 1;
    for (const int64_t label : labels) size *= static_cast<double>(extents_.at(label));
    return size;
  }

  [[nodiscard]] Candidate candidate(Contraction pair) const {
    const ir::Dims& a = terms_[pair.first];
    const ir::Dims& b = terms_[pair.second];
    Candidate result;
    ir::Dims all = a;
    for (const int64_t label : b) {
      if (std::ranges::count(a, label) == 0) all.push_back(label);
    }
    for (const int64_t label : all) {
      const auto here = std::ranges::count(a, label) + std::ranges::count(b, label);
      if (holders_.at(label) > here) result.labels.push_back(label);
    }
    result.size = size_of(result.labels);
    result.operand_sizes = size_of(a) + size_of(b);
    result.multiplications = size_of(all);
    result.is_outer_product = all.size() == a.size() + b.size();
    return result;
  }

  void contract(Contraction pair) {
    Candidate result = candidate(pair);
    count(terms_[pair.first], -1);
    count(terms_[pair.second], -1);
    count(result.labels, 1);
    terms_[pair.first] = std::move(result.labels);
    terms_.erase(terms_.begin() + static_cast<ptrdiff_t>(pair.second));
    order.push_back(pair);
    largest = std::max(largest, result.size);
    multiplications += result.multiplications;
  }

  std::vector<ir::Dims> terms_;
  const std::map<int64_t, int64_t>& extents_;
  std::map<int64_t, int> holders_;  // the terms that have each label, and the output
};

Rank frees_most(const Candidate& pair) {
  return {pair.is_outer_product, pair.size - pair.operand_sizes, pair.multiplications};
}
Rank smallest_contraction(const Candidate& pair) {
  return {pair.is_outer_product, pair.size, pair.multiplications};
}
Rank smallest_result(const Candidate& pair) { return {false, pair.size, pair.multiplications}; }

}  // namespace

std::vector<Contraction> contraction_order(const std::vector<ir::Dims>& terms,
                                           const ir::Dims& output,
                                           const std::map<int64_t, int64_t>& extents) {
  if (terms.size() == 2) return {{0, 1}};
  std::vector<Contraction> order;
  std::optional<std::pair<double, double>> least;
  for (const auto rank : {&smallest_result, &smallest_contraction, &frees_most}) {
    Network network(terms, output, extents);
    network.contract_all(rank);
    const std::pair cost(network.largest, network.multiplications);
    if (least && *least <= cost) continue;
    least = cost;
    order = std::move(network.order);
  }
  return order;
}

}  // namespace braze::frontend
