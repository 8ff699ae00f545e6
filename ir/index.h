// Index expressions: sums of multiples of atoms, kept in a simplified form and interned, so that
// equal numbers mean equal expressions. Fusion, schedule choice and lowering all reason with them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

namespace braze::ir {

using Index = int32_t;
inline constexpr Index kNoIndex = -1;

constexpr int64_t floor_mod(int64_t a, int64_t b) { return ((a % b) + b) % b; }

// An unknown in [0, high] that is a multiple of `multiple`.
struct Atom {
  enum class Kind : uint8_t {
    kVariable,  // told apart by `key`
    kSlot,      // the run's scalars[key]
    kUnrolled,  // a position in a short reduction, which one thread takes whole
    kLoaded,    // what the index tensor `key` holds at `inner`
    kDigit,     // inner / divisor % modulus; a modulus of 0 is none, and `inner` is not negative
  };
  Kind kind = Kind::kVariable;
  int64_t key = 0;
  int64_t high = 0;
  int64_t multiple = 1;
  Index inner = kNoIndex;
  int64_t divisor = 1;
  int64_t modulus = 0;

  bool operator==(const Atom&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Atom& a) {
    return H::combine(std::move(state), a.kind, a.key, a.high, a.inner, a.divisor, a.modulus);
  }
};

struct Term {
  int atom;
  int64_t coefficient;

  bool operator==(const Term&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Term& term) {
    return H::combine(std::move(state), term.atom, term.coefficient);
  }
};

// The constant has two parts. The literal comes from unrolling and is written into the kernel; the
// offset comes from shapes and is an argument.
struct Sum {
  absl::InlinedVector<Term, 3> terms;
  int64_t literal = 0;
  int64_t offset = 0;

  [[nodiscard]] int64_t constant() const { return literal + offset; }
  bool operator==(const Sum&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Sum& sum) {
    return H::combine(std::move(state), sum.terms, sum.literal, sum.offset);
  }
};

struct Range {
  int64_t low = 0;
  int64_t high = 0;

  [[nodiscard]] Range joined(const Range& other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  auto operator<=>(const Range&) const = default;
};

class IndexPool {
 public:
  static constexpr Index kZero = 0;

  IndexPool() { make({}); }

  Index make(Sum sum);
  Index of(const Atom& atom);
  Index variable(int64_t key, int64_t extent, int64_t multiple = 1);
  Index literal(int64_t value) { return make({.literal = value}); }
  Index offset(int64_t value) { return make({.offset = value}); }

  // a + b * factor
  Index add(Index a, Index b, int64_t factor = 1);
  // Both floor, so they hold for the negative positions that a mask hides.
  Index divide(Index index, int64_t divisor);
  Index modulo(Index index, int64_t modulus);

  // From here on a slot's atom is the variable with this key.
  void move_slot(int64_t slot, int64_t key) { moved_slots_[slot] = key; }

  // References last until the pool next grows.
  const Sum& operator[](Index index) const { return sums_[index]; }
  [[nodiscard]] const Atom& atom(int id) const { return atoms_[id]; }

  [[nodiscard]] Range range(const Sum& sum) const;
  // What the terms, without the constant, are a multiple of: 0 if there are none.
  [[nodiscard]] int64_t step(const Sum& sum) const;
  // How deeply digits and loads nest.
  [[nodiscard]] int depth(Index index) const { return depths_[index]; }

  // Visits the atoms of `index`, also the nested ones.
  void visit(Index index, absl::FunctionRef<void(const Atom&)> visitor) const;
  // How far `index` moves with one step of `variable`; nothing if that varies.
  [[nodiscard]] std::optional<int64_t> stride(Index index, Index variable) const;

 private:
  // index = divisor * quotient + coarse + fine, where `fine` never carries into the quotient.
  struct Split {
    Sum quotient;
    Sum coarse;
    Sum fine;
  };
  [[nodiscard]] Split split(Index index, int64_t divisor) const;
  Index digit(Index inner, int64_t divisor, int64_t modulus);
  bool join_digits(Sum& sum);

  std::vector<Sum> sums_;
  std::vector<int> depths_;
  std::vector<Atom> atoms_;
  absl::flat_hash_map<Sum, Index> sum_ids_;
  absl::flat_hash_map<Atom, int> atom_ids_;
  absl::flat_hash_map<int64_t, int64_t> moved_slots_;
};

}  // namespace braze::ir
