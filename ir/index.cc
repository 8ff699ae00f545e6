#include "ir/index.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace braze::ir {
namespace {

// A literal stays one under strides up to this, so that short rows still join into wide accesses.
constexpr int64_t kMaxLiteralStride = 16;
constexpr int64_t kMaxLiteral = 1024;

void accumulate(Sum& sum, const Sum& other, int64_t factor) {
  for (const Term& term : other.terms) sum.terms.push_back({term.atom, term.coefficient * factor});
  sum.offset += other.offset * factor;
  (std::abs(factor) <= kMaxLiteralStride ? sum.literal : sum.offset) += other.literal * factor;
}

void collect_terms(Sum& sum) {
  std::ranges::sort(sum.terms, {}, &Term::atom);
  size_t kept = 0;
  for (const Term& term : sum.terms) {
    if (kept > 0 && sum.terms[kept - 1].atom == term.atom) {
      sum.terms[kept - 1].coefficient += term.coefficient;
      if (sum.terms[kept - 1].coefficient == 0) --kept;
    } else if (term.coefficient != 0) {
      sum.terms[kept++] = term;
    }
  }
  sum.terms.resize(kept);
}

}  // namespace

Index IndexPool::make(Sum sum) {
  do {
    collect_terms(sum);
  } while (join_digits(sum));
  const auto [entry, added] = sum_ids_.try_emplace(sum, static_cast<Index>(sums_.size()));
  if (added) {
    int depth = 0;
    for (const Term& term : sum.terms) {
      const Index inner = atoms_[term.atom].inner;
      if (inner != kNoIndex) depth = std::max(depth, depths_[inner] + 1);
    }
    depths_.push_back(depth);
    sums_.push_back(std::move(sum));
  }
  return entry->second;
}

// Undoes one split of a position into digits, which is what makes a reshape there and back free.
bool IndexPool::join_digits(Sum& sum) {
  for (Term& term : sum.terms) {
    const Atom low = atoms_[term.atom];
    if (low.kind != Atom::Kind::kDigit) continue;
    const int64_t coefficient = term.coefficient;
    const int64_t inner_step = std::gcd(step(sums_[low.inner]), sums_[low.inner].constant());
    if (low.divisor > 1 && inner_step % low.divisor == 0 && coefficient % low.divisor == 0) {
      term.coefficient = 0;
      const Index exact = digit(low.inner, 1, low.divisor * low.modulus);
      accumulate(sum, sums_[exact], coefficient / low.divisor);
      return true;
    }
    for (Term& other : sum.terms) {
      const Atom high = atoms_[other.atom];
      if (low.modulus == 0 || high.kind != Atom::Kind::kDigit || high.inner != low.inner ||
          high.divisor != low.divisor * low.modulus ||
          other.coefficient != coefficient * low.modulus) {
        continue;
      }
      term.coefficient = other.coefficient = 0;
      const Index joined = digit(low.inner, low.divisor, low.modulus * high.modulus);
      accumulate(sum, sums_[joined], coefficient);
      return true;
    }
  }
  return false;
}

Index IndexPool::of(const Atom& atom) {
  if (atom.high == 0) return kZero;
  if (atom.kind == Atom::Kind::kSlot && moved_slots_.contains(atom.key))
    return of({.key = moved_slots_[atom.key], .high = atom.high, .multiple = atom.multiple});
  const auto [entry, added] = atom_ids_.try_emplace(atom, static_cast<int>(atoms_.size()));
  if (added) atoms_.push_back(atom);
  return make({.terms = {{entry->second, 1}}});
}

Index IndexPool::variable(int64_t key, int64_t extent, int64_t multiple) {
  return of({.key = key, .high = (extent - 1) / multiple * multiple, .multiple = multiple});
}

Index IndexPool::add(Index a, Index b, int64_t factor) {
  if (b == kZero) return a;
  if (a == kZero && factor == 1) return b;
  Sum sum = sums_[a];
  accumulate(sum, sums_[b], factor);
  return make(std::move(sum));
}

IndexPool::Split IndexPool::split(Index index, int64_t divisor) const {
  const Sum& sum = sums_[index];
  Split parts;
  for (const Term& term : sum.terms) {
    if (term.coefficient % divisor == 0) {
      parts.quotient.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      parts.fine.terms.push_back(term);
    }
  }
  // A sliding window's position is i + (n + 1) j modulo n, where i + j never reaches n.
  Sum reduced = parts.fine;
  for (Term& term : reduced.terms) term.coefficient %= divisor;
  if (const Range small = range(reduced);
      reduced != parts.fine &&
      floor_mod(small.low + sum.constant(), divisor) + small.high - small.low < divisor) {
    for (const Term& term : parts.fine.terms)
      parts.quotient.terms.push_back({term.atom, term.coefficient / divisor});
    parts.fine = std::move(reduced);
  }
  std::ranges::stable_sort(parts.fine.terms, {}, [&](const Term& term) {
    return std::abs(term.coefficient) * atoms_[term.atom].multiple;
  });

  // Terms move from `fine` to `coarse`, largest step first, until `fine` fits between two steps.
  int64_t grain = divisor;
  int64_t fine_constant = 0;
  while (true) {
    const Range fine = range(parts.fine);
    fine_constant = floor_mod(fine.low + sum.constant(), grain) - fine.low;
    if (fine.high + fine_constant < grain) break;
    parts.coarse.terms.push_back(parts.fine.terms.back());
    parts.fine.terms.pop_back();
    grain = std::gcd(divisor, step(parts.coarse));
  }
  parts.fine.literal = floor_mod(sum.literal, grain);
  parts.fine.offset = fine_constant - parts.fine.literal;

  const int64_t low = range(parts.coarse).low;
  const int64_t rest = sum.constant() - fine_constant;
  const int64_t coarse_constant = floor_mod(low + rest, divisor) - low;
  const auto set_constant = [&](Sum& part, int64_t value) {
    (sum.offset == 0 && std::abs(value) <= kMaxLiteral ? part.literal : part.offset) = value;
  };
  set_constant(parts.coarse, coarse_constant);
  set_constant(parts.quotient, (rest - coarse_constant) / divisor);
  return parts;
}

Index IndexPool::digit(Index inner, int64_t divisor, int64_t modulus) {
  if (modulus == 1) return kZero;
  const Sum& sum = sums_[inner];
  if (sum.terms.size() == 1 && sum.terms[0].coefficient == 1 && sum.constant() == 0) {
    const Atom nested = atoms_[sum.terms[0].atom];
    if (nested.kind == Atom::Kind::kDigit &&
        nested.modulus % (divisor * std::max<int64_t>(modulus, 1)) == 0) {
      return digit(nested.inner, nested.divisor * divisor,
                   modulus == 0 ? nested.modulus / divisor : modulus);
    }
  }
  const int64_t high = range(sum).high / divisor;
  if (high < modulus) modulus = 0;
  if (divisor == 1 && modulus == 0) return inner;
  const int64_t inner_step = std::gcd(step(sum), sum.constant());
  const int64_t multiple = inner_step % divisor == 0 ? std::gcd(inner_step / divisor, modulus) : 1;
  return of({.kind = Atom::Kind::kDigit,
             .high = modulus == 0 ? high : modulus - multiple,
             .multiple = std::max<int64_t>(multiple, 1),
             .inner = inner,
             .divisor = divisor,
             .modulus = modulus});
}

Index IndexPool::divide(Index index, int64_t divisor) {
  if (divisor == 1) return index;
  Split parts = split(index, divisor);
  return add(make(std::move(parts.quotient)), digit(make(std::move(parts.coarse)), divisor, 0));
}

Index IndexPool::modulo(Index index, int64_t modulus) {
  if (modulus == 1) return kZero;
  Split parts = split(index, modulus);
  return add(make(std::move(parts.fine)), digit(make(std::move(parts.coarse)), 1, modulus));
}

Range IndexPool::range(const Sum& sum) const {
  Range result{sum.constant(), sum.constant()};
  for (const Term& term : sum.terms) {
    (term.coefficient < 0 ? result.low : result.high) += term.coefficient * atoms_[term.atom].high;
  }
  return result;
}

int64_t IndexPool::step(const Sum& sum) const {
  int64_t result = 0;
  for (const Term& term : sum.terms) {
    result = std::gcd(result, term.coefficient * atoms_[term.atom].multiple);
  }
  return result;
}

void IndexPool::visit(Index index, absl::FunctionRef<void(const Atom&)> visitor) const {
  absl::InlinedVector<Index, 8> reached = {index};
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Term& term : sums_[reached[next]].terms) {
      const Atom& atom = atoms_[term.atom];
      visitor(atom);
      if (atom.inner != kNoIndex && std::ranges::count(reached, atom.inner) == 0) {
        reached.push_back(atom.inner);
      }
    }
  }
}

std::optional<int64_t> IndexPool::stride(Index index, Index variable) const {
  if (variable == kZero) return 0;
  const int wanted = sums_[variable].terms[0].atom;
  int64_t result = 0;
  bool nested = false;
  for (const Term& term : sums_[index].terms) {
    if (term.atom == wanted) result = term.coefficient;
    if (const Index inner = atoms_[term.atom].inner; inner != kNoIndex) {
      visit(inner, [&](const Atom& atom) { nested |= atom == atoms_[wanted]; });
    }
  }
  return nested ? std::nullopt : std::optional(result);
}

}  // namespace braze::ir
