#include "codegen/kernels/merge_sort.h"

#include <bit>

namespace braze::codegen {
namespace {

// A slot is a place in shared memory. Each thread has `items` of them, and the largest key
// fills those past the end of its row. The sort is stable, so those stay there.
class MergeSort {
 public:
  MergeSort(const ir::SortProblem& problem, const MergeTiles& tiles)
      : problem_(problem),
        tiles_(tiles),
        input_(w_.input("in", SortKeys::stored_type(problem))),
        result_(w_.output("out", problem.gives_positions ? DType::kI64 : input_.dtype())),
        size_(w_.scalar("size", DType::kI64)),
        length_(w_.scalar("length", DType::kI32)),
        levels_(w_.scalar("levels", DType::kI32)),
        reciprocal_(w_.scalar("reciprocal", DType::kU32)),
        order_(w_, problem),
        keys_(w_.shared("keys", SortKeys::register_type(problem), 0)),
        origins_(w_.shared("origins", DType::kU16, 0)),
        first_origin_(tiles.slots() * byte_size(keys_.dtype()) / byte_size(DType::kU16)),
        own_((w_.thread() * tiles.items).named("own")) {}

  ir::Kernel write() && {
    const Expr per_block = (length_.like(tiles_.threads) >> levels_) * length_;
    const Expr first = (w_.block().as(DType::kI64) * per_block.as(DType::kI64)).named("first");
    const Expr count = (size_ - first)
                           .apply(Op::kMinimum, per_block.as(DType::kI64))
                           .as(DType::kI32)
                           .named("count");
    load(first, count);
    sort_own_items(count);
    w_.for_range(levels_.like(0), levels_, 1, [&](Expr level) { merge(level.named("level")); });
    store(first, count);
    return std::move(w_).finish("sort_by_merging", tiles_.threads, 1);
  }

 private:
  // Of the turns in which the block copies its rows.
  Expr element_of(int64_t turn) { return w_.thread() + turn * tiles_.threads; }

  Expr slot_of(int64_t turn) {
    const Expr row = (element_of(turn) * 2).as(DType::kU32).apply(Code::kMulHigh, {reciprocal_});
    return element_of(turn) +
           row.as(DType::kI32) * ((length_.like(tiles_.items) << levels_) - length_);
  }

  void load(Expr first, Expr count) {
    Exprs loaded;
    for (int64_t i = 0; i < tiles_.items; ++i)
      loaded.push_back(
          order_.load(input_, first + element_of(i).as(DType::kI64), element_of(i) < count));
    for (int64_t i = 0; i < tiles_.items; ++i)
      keys_.store(slot_of(i), order_.key_of(loaded[i]), element_of(i) < count);
    keys_.store(own_.like(tiles_.threads * tiles_.items), w_.integer(keys_.dtype(), 0),
                w_.thread() == 0);
    w_.barrier();
  }

  // Only neighbours change places, so equal keys keep their order.
  void sort_own_items(Expr count) {
    const Expr row = w_.thread() >> levels_;
    const Expr position = ((w_.thread() - (row << levels_)) * tiles_.items).named("position");
    const Expr element = row * length_ + position;
    const Expr present = (element < count).select(length_ - position, length_.like(0));
    Exprs keys;
    Exprs origins;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      const Expr key = keys_.load(own_ + i, present > i);
      keys.push_back((present > i).select(key, key.like(-1)));
      origins.push_back((problem_.gives_positions ? position : element) + i);
    }
    for (int64_t round = 0; round < tiles_.items; ++round) {
      for (int64_t i = round % 2; i + 1 < tiles_.items; i += 2) {
        const Expr swaps = keys[i + 1] < keys[i];
        for (Exprs* items : {&keys, &origins}) {
          const Expr lower = swaps.select((*items)[i + 1], (*items)[i]);
          (*items)[i + 1] = swaps.select((*items)[i], (*items)[i + 1]);
          (*items)[i] = lower;
        }
      }
    }
    put_back(keys, origins);
  }

  void put_back(const Exprs& keys, const Exprs& origins) {
    for (int64_t i = 0; i < tiles_.items; ++i) {
      keys_.store(own_ + i, keys[i]);
      origins_.store(own_ + (first_origin_ + i), origins[i]);
    }
    w_.barrier();
  }

  // How many of the first `taken` elements of two merged runs come from the left one.
  Expr taken_from_left(Expr left, Expr right, Expr end, Expr taken, Expr level) {
    const Variable low = w_.variable((taken - (end - right)).apply(Op::kMaximum, taken.like(0)));
    const Variable high = w_.variable(taken.apply(Op::kMinimum, right - left));
    const int64_t steps = std::bit_width<uint64_t>(tiles_.items);
    w_.for_range(level.like(0), level + steps, 1, [&](Expr /*step*/) {
      const Expr from = low.get();
      const Expr to = high.get();
      const Expr middle = (from + to) >> 1;
      const Expr is_open = from < to;
      const Expr is_too_many =
          keys_.load(right + taken - middle - 1, is_open) < keys_.load(left + middle, is_open);
      high.set(is_too_many.select(middle, to));
      low.set((is_open & is_too_many.apply(Op::kNot)).select(middle + 1, from));
    });
    return low.get();
  }

  void merge(Expr level) {
    const Expr run = length_.like(tiles_.items) << level;
    const Expr left = ((w_.thread() >> (level + 1)) * run * 2).named("left");
    const Expr right = (left + run).named("right");
    const Expr end = (right + run).named("end");
    const Expr taken = (own_ - left).named("taken");
    const Expr from_left = taken_from_left(left, right, end, taken, level);

    Expr a = left + from_left;
    Expr b = right + taken - from_left;
    Expr key_a = keys_.load(a);
    Expr key_b = keys_.load(b);
    Exprs keys;
    Exprs origins;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      const Expr takes_b = (b < end) & ((a >= right) | (key_b < key_a));
      const Expr slot = takes_b.select(b, a);
      keys.push_back(takes_b.select(key_b, key_a));
      origins.push_back(origins_.load(slot + first_origin_));
      const Expr next = keys_.load(slot + 1);
      a = takes_b.select(a, slot + 1);
      b = takes_b.select(slot + 1, b);
      key_a = takes_b.select(key_a, next);
      key_b = takes_b.select(next, key_b);
    }
    w_.barrier();
    put_back(keys, origins);
  }

  // Keys do not tell the two zeros or the NaNs apart, so the elements are read again.
  void store(Expr first, Expr count) {
    Exprs results;
    for (int64_t i = 0; i < tiles_.items; ++i) {
      const Expr is_element = element_of(i) < count;
      const Expr origin = origins_.load(slot_of(i) + first_origin_, is_element).as(DType::kI64);
      results.push_back(problem_.gives_positions ? origin
                                                 : input_.load(first + origin, is_element));
    }
    for (int64_t i = 0; i < tiles_.items; ++i)
      result_.store(first + element_of(i).as(DType::kI64), results[i], element_of(i) < count);
  }

  KernelWriter w_;
  const ir::SortProblem& problem_;
  const MergeTiles& tiles_;
  Array input_;
  Array result_;
  Expr size_;
  Expr length_;
  Expr levels_;
  Expr reciprocal_;
  SortKeys order_;
  Array keys_;
  Array origins_;
  int64_t first_origin_;  // the origins lie behind the keys
  Expr own_;              // the slot of the thread's first item
};

}  // namespace

ir::Kernel merge_sort_kernel(const ir::SortProblem& problem, const MergeTiles& tiles) {
  return MergeSort(problem, tiles).write();
}

}  // namespace braze::codegen
