// What the kernels of the radix sort share: the ranking of a tile by one byte of its keys.
//
// A block holds a tile of a row in registers. A warp has consecutive elements, 32 in each of its
// threads' items, so that loads are coalesced and earlier warps have earlier elements.
#pragma once

#include <optional>
#include <vector>

#include "codegen/kernels/sort_keys.h"

namespace braze::codegen {

inline constexpr int kDigitBits = 8;
inline constexpr int64_t kDigits = 1 << kDigitBits;
inline constexpr int64_t kSortWarp = 32;  // a mask of lanes is a u32

class RadixTile : public SortKeys {
 public:
  // Declares the argument `flip`.
  RadixTile(KernelWriter& w, const ir::SortProblem& problem, int64_t threads, int64_t items,
            bool has_votes);

  // What travels is the element's own bits, or only its key if no element is wanted.
  [[nodiscard]] Expr carried(Expr bits) const {
    return problem_.gives_positions ? key_of(bits) : bits;
  }
  [[nodiscard]] Expr digit_of(Expr carried, Expr shift) const;  // a u32

  // Where this thread's first item lies in the tile. The next is a warp further.
  [[nodiscard]] Expr first_place() const { return first_place_; }
  [[nodiscard]] Expr place_of(int64_t item) const { return first_place_ + item * kSortWarp; }

  // The sum of `value` over the threads before this one. Every thread reaches it.
  [[nodiscard]] Expr sum_before(Expr value) const;

  struct Ranking {
    Exprs places;  // of each item, once the tile is in the stable order of its digits
    Array starts;  // begins with the place of each digit's first element
  };
  // Places from `count` on hold no element, and stay last. In a loop, a barrier lies between the
  // use of one ranking and the next.
  [[nodiscard]] Ranking rank(const Exprs& keys, Expr count, Expr shift) const;

 private:
  // The mask of the warp's lanes that have the same digit. A warp barrier lies between two calls.
  [[nodiscard]] Expr peers_of(Expr digit, const std::optional<Array>& digits) const;

  KernelWriter& w_;
  int64_t warps_;
  bool has_votes_;
  Expr lane_;
  Expr warp_;
  Expr first_place_;
};

}  // namespace braze::codegen
