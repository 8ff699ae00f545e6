// A block computes Fourier transforms of a few rows in its shared memory, and then the members that
// read them.
//
// Each transform works in place, by decimation in time. A place has one digit for each pass, and a
// pass transforms along its own digit. With radices 4 and 2, the operand's element 2a + b starts at
// the place (a, b), and the result's element a + 4b ends there:
//
//   for (each butterfly)  compute its operands, transform them along a, store them
//   barrier
//   for (each butterfly)  load along b, multiply by twiddle factors, transform, store
//   barrier
//   for (each point)      compute the members, which load from the places, and store them
//
// A GPU deals the butterflies of all the block's rows to its threads. A CPU's lanes are its rows,
// so all take the same butterfly, and no value changes its lane.
#include <algorithm>
#include <numeric>
#include <optional>

#include "codegen/lower/butterflies.h"
#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"
#include "ir/fourier.h"

namespace braze::codegen {
namespace {

using ir::TransformStage;

class TransformKernel {
 public:
  explicit TransformKernel(Context& context)
      : context_(context),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        schedule_(context.schedule),
        shape_(ir::FourierShape::of(context.graph[context.group.transforms[0]])),
        dtype_(context.graph[context.group.transforms[0]].type.dtype),
        rows_(schedule_.rows.back().repeats),
        threads_(schedule_.threads()),
        memory_(context.shared("signal", dtype_, context.simt ? 0 : 2 * schedule_.shared_elements)),
        values_(context) {
    addressing_.expect_pairs();
    addressing_.write_divisors_up_to(context.target.tuning->fourier.longest);
    if (context.simt)
      context.dynamic_shared_bytes = 2 * schedule_.shared_elements * byte_size(dtype_);
    values_.take_from([this](NodeId id, const ir::Coordinates& at, Value /*mask*/) {
      return transformed(id, at);
    });
  }

  void lower() {
    for (size_t i = 0; i < schedule_.transforms.size(); ++i) {
      const TransformStage& stage = schedule_.transforms[i];
      const ir::Node& node = context_.graph[context_.group.transforms[i]];
      if (!context_.simt && stage.radices.size() > 1) make_table(node.type.shape[1]);
      stage.is_filled ? fill(stage, node) : first_pass(stage, node);
      for (size_t pass = stage.is_filled ? 0 : 1; pass < stage.radices.size(); ++pass)
        pass_in_place(stage, pass, node.type.shape[1]);
      ++finished_;
    }
    if (!schedule_.transforms.back().ends_in_members) store_members();
  }

 private:
  // Items that a GPU's thread loads for before it waits.
  static constexpr int kFilledAtOnce = 8;
  static constexpr int kStoredAtOnce = 4;
  static constexpr int kLineBytes = 128;

  // One of the things that each row has several of, in one of the block's rows.
  struct Item {
    Value slot;    // of the row in the block
    Value number;  // within the row
    Value mask;    // false past the last row's last item
  };
  using Items = absl::Span<const Item>;
  struct Row {
    Index outer;
    Index inner;
    Value mask;
  };

  Value integer(int64_t value) { return b_.integer(DType::kI32, value); }

  // The quotient and the remainder of a number that is not negative.
  std::pair<Value, Value> split(Value number, int64_t divisor) {
    if (divisor == 1) return {number, integer(0)};
    const Value wide = b_.cast(number, DType::kU32);
    const Value by = b_.integer(DType::kU32, divisor);
    return {b_.cast(b_.compute(Code::kQuotient, {wide, by}), DType::kI32),
            b_.cast(b_.compute(Code::kModulo, {wide, by}), DType::kI32)};
  }

  // Visits the items from `first` up to `count` of each row, and then waits for the block.
  void for_each(int64_t first, int64_t count, bool is_across, int at_once,
                absl::FunctionRef<void(Items)> body) {
    if (!context_.simt) {
      return b_.for_range(integer(first), integer(count), integer(1),
                          [&](Value number) { body({{b_.thread(), number, kNoValue}}); });
    }
    count -= first;
    const int64_t total = rows_ * count;
    const int64_t turns = ir::ceil_div(ir::ceil_div(total, threads_), at_once);
    const int64_t step = ir::round_up(ir::ceil_div(total, turns), threads_);
    const auto visit = [&](Value own) {
      std::vector<Item> items;
      for (int64_t ahead = 0; ahead < step; ahead += threads_) {
        const Value flat = b_.offset_by(own, ahead);
        const bool exists = ahead == 0 || (turns - 1) * step + ahead + threads_ <= total;
        const Value safe = exists ? flat : b_.compute(Op::kMinimum, flat, integer(total - 1));
        const auto [high, low] = split(safe, is_across || rows_ == 1 ? rows_ : count);
        const Value mask = exists ? kNoValue : b_.compute(Op::kLess, flat, integer(total));
        items.push_back(is_across || rows_ == 1 ? Item{low, high, mask} : Item{high, low, mask});
        items.back().number = b_.offset_by(items.back().number, first);
      }
      body(items);
    };
    if (turns > 1) return b_.for_range(b_.thread(), integer(total), integer(step), visit);
    b_.if_then(total < threads_ ? b_.compute(Op::kLess, b_.thread(), integer(total)) : kNoValue,
               [&] { visit(b_.thread()); });
  }

  // The same for the positions of a row, of which each item has several neighbours. Those of a CPU
  // become one wide access for each lane.
  void for_each_run(int64_t length, int width, bool is_across, int at_once,
                    absl::FunctionRef<void(Items, int width)> body) {
    for_each(0, length / width, is_across, at_once, [&](Items items) { body(items, width); });
    if (length % width == 0) return;
    for_each(length - length % width, length, is_across, at_once,
             [&](Items items) { body(items, 1); });
  }

  void wait() {
    if (context_.simt) b_.barrier();
  }

  // Also makes it the row in which transforms are read.
  Row enter(const Item& item) {
    slot_ = item.slot;
    const ir::Tile& tile = schedule_.rows.back();
    const DType type = addressing_.index_type();
    Value number = b_.cast(b_.block(), type);
    Value outer = addressing_.literal(0);
    if (schedule_.rows.size() > 1) {
      std::tie(outer, number) =
          tile.count() > 1 ? addressing_.split(number, tile.count()) : std::pair(number, outer);
    }
    addressing_.must_hold(tile.extent + rows_);
    const Value own = b_.named(b_.offset(b_.scale_by(number, rows_), b_.cast(slot_, type)), "row");
    const Value exists = tile.extent % rows_ == 0
                             ? kNoValue
                             : b_.compute(Op::kLess, own, addressing_.size("rows", tile.extent));
    const Value mask = b_.both(item.mask, exists);
    // A CPU's lanes have to stay evenly spaced.
    const Value safe = context_.simt ? b_.select(exists, own, addressing_.literal(0)) : own;
    const Index row = addressing_.bind(safe, tile.extent);
    if (schedule_.rows.size() > 1) return {addressing_.bind(outer, shape_.outer), row, mask};
    return {pool_.divide(row, shape_.inner), pool_.modulo(row, shape_.inner), mask};
  }

  // number * width + ahead, where the number is below `count`.
  Index position(Value number, int64_t count, int width, int64_t ahead) {
    const Value first = b_.scale_by(b_.cast(number, addressing_.index_type()), width);
    return pool_.add(addressing_.bind(first, count * width, width), pool_.literal(ahead));
  }

  // The place of a number whose digits are those of these passes, the lowest first.
  Value place(const TransformStage& stage, Value slot, Value number,
              const std::vector<size_t>& passes) {
    Value total = context_.simt ? b_.scale_by(slot, stage.row_stride) : integer(0);
    for (const size_t pass : passes) {
      Value digit = number;
      if (pass != passes.back()) std::tie(number, digit) = split(number, stage.radices[pass]);
      total = b_.offset(total, b_.scale_by(digit, stage.strides[pass]));
    }
    return context_.simt ? b_.scale_by(total, 2) : b_.offset(b_.scale_by(total, 2 * rows_), slot);
  }

  static std::vector<size_t> passes_but(const TransformStage& stage, size_t left_out = -1) {
    std::vector<size_t> passes(stage.radices.size());
    std::iota(passes.begin(), passes.end(), 0);
    std::erase(passes, left_out);
    return passes;
  }
  static std::vector<size_t> reversed(const std::vector<size_t>& passes) {
    return {passes.rbegin(), passes.rend()};
  }

  [[nodiscard]] int64_t immediate(const TransformStage& stage, int64_t ahead) const {
    return 2 * (stage.start + ahead * (context_.simt ? 1 : rows_));
  }

  Complex load(const TransformStage& stage, Value at, int64_t ahead) {
    const int64_t first = immediate(stage, ahead);
    if (!context_.simt) {
      return {addressing_.load_now(memory_, at, first),
              addressing_.load_now(memory_, at, first + rows_)};
    }
    const std::vector<Value> pair = addressing_.load_run(memory_, at, first, 2, kNoValue);
    return {pair[0], pair[1]};
  }

  void store(const TransformStage& stage, Value at, int64_t ahead, Value mask, Complex value) {
    const int64_t first = immediate(stage, ahead);
    if (context_.simt)
      return addressing_.store_run(memory_, at, first, {value.real, value.imaginary}, mask);
    addressing_.store_now(memory_, at, first, mask, value.real);
    addressing_.store_now(memory_, at, first + rows_, mask, value.imaginary);
  }

  // An element of a finished transform, or kNoValue if the node is none.
  Value transformed(NodeId id, const ir::Coordinates& at) {
    const std::vector<NodeId>& nodes = context_.group.transforms;
    const auto number = static_cast<size_t>(std::ranges::find(nodes, id) - nodes.begin());
    if (in_registers_ && number == finished_) return part_of(*in_registers_, at[3]);
    if (number >= finished_) return kNoValue;
    const TransformStage& stage = schedule_.transforms[number];
    Value index = b_.cast(addressing_.emit(at[1]), DType::kI32);
    // Unlike a mask, this keeps the place the same in all of a CPU's lanes.
    const int64_t last = context_.graph[id].type.shape[1] - 1;
    if (const ir::Range range = pool_.range(pool_[at[1]]); range.low < 0 || range.high > last)
      index = b_.compute(Op::kMinimum, b_.compute(Op::kMaximum, index, integer(0)), integer(last));
    const Value from = place(stage, slot_, index, passes_but(stage));
    const auto [entry, is_new] = loaded_.try_emplace({id, from});
    if (is_new || !b_.is_usable(entry->second.real)) entry->second = load(stage, from, 0);
    return part_of(entry->second, at[3]);
  }

  Value part_of(Complex z, Index which) {
    if (pool_[which].terms.empty()) return pool_[which].constant() == 0 ? z.real : z.imaginary;
    return b_.select(b_.compute(Op::kEqual, addressing_.emit(which), addressing_.literal(0)),
                     z.real, z.imaginary);
  }

  Complex operand(const ir::Node& node, const Row& row, Index at) {
    return {values_.at(node.operands[0], {row.outer, at, row.inner}, row.mask),
            values_.at(node.operands[1], {row.outer, at, row.inner}, row.mask)};
  }

  // The neighbours that a CPU's lane takes, of elements that have so many parts.
  [[nodiscard]] int lane_width(bool is_across, int parts) const {
    return is_across || context_.simt ? 1 : rows_ / parts;
  }

  void fill(const TransformStage& stage, const ir::Node& node) {
    const int64_t length = node.type.shape[1];
    const auto body = [&](Items items, int width) {
      std::vector<std::tuple<Value, Value, Complex>> writes;
      for (const Item& item : items) {
        const Row row = enter(item);
        for (int i = 0; i < width; ++i) {
          const Value number = b_.offset_by(b_.scale_by(item.number, width), i);
          writes.emplace_back(place(stage, item.slot, number, reversed(passes_but(stage))),
                              item.mask,
                              operand(node, row, position(item.number, length / width, width, i)));
        }
      }
      values_.raise_faults();
      for (const auto& [at, mask, value] : writes) store(stage, at, 0, mask, value);
    };
    for_each_run(length, lane_width(stage.loads_across, 2), stage.loads_across, kFilledAtOnce,
                 body);
    wait();
  }

  void finish_butterfly(const TransformStage& stage, size_t pass, Value at,
                        const std::vector<Complex>& x) {
    const std::vector<Complex> y = butterfly(b_, x);
    for (int i = 0; i < stage.radices[pass]; ++i)
      store(stage, at, i * stage.strides[pass], kNoValue, y[i]);
  }

  void first_pass(const TransformStage& stage, const ir::Node& node) {
    const int64_t count = node.type.shape[1] / stage.radices[0];
    for_each(0, count, stage.loads_across, 1, [&](Items items) {
      const Item& item = items[0];
      const Row row = enter(item);
      std::vector<Complex> x(stage.radices[0]);
      for (int i = 0; i < stage.radices[0]; ++i)
        x[i] = operand(node, row, position(item.number, count, 1, i * count));
      values_.raise_faults();
      finish_butterfly(stage, 0,
                       place(stage, item.slot, item.number, reversed(passes_but(stage, 0))), x);
    });
    wait();
  }

  void pass_in_place(const TransformStage& stage, size_t pass, int64_t length) {
    const int radix = stage.radices[pass];
    const int64_t done = std::reduce(stage.radices.begin(), stage.radices.begin() + pass,
                                     int64_t{1}, std::multiplies());
    const bool is_last = stage.ends_in_members && pass + 1 == stage.radices.size();
    for_each(0, length / radix, is_last && !schedule_.inner_fastest, 1, [&](Items items) {
      const Item& item = items[0];
      const Value at = place(stage, item.slot, item.number, passes_but(stage, pass));
      std::vector<Complex> x(radix);
      for (int i = 0; i < radix; ++i) x[i] = load(stage, at, i * stage.strides[pass]);
      for (int i = 1; i < radix && pass > 0; ++i) {
        const Value k = done * radix == length ? item.number : split(item.number, done).second;
        x[i] = multiply(b_, x[i], twiddle_factor(k, i, done * radix, length));
      }
      is_last ? store_members_of(item, butterfly(b_, x), done)
              : finish_butterfly(stage, pass, at, x);
    });
    if (!is_last) wait();
  }

  Complex backward_root(Value k, int64_t n) {
    return root_of_unity(b_, b_.compute(Op::kNegate, b_.cast(k, dtype_)),
                         b_.number(dtype_, static_cast<double>(n)));
  }

  // A CPU's lanes would all compute the same factor, so they fill a table together.
  void make_table(int64_t length) {
    if (tables_.contains(length)) return;
    const int64_t room = ir::round_up(length, rows_);
    const Memory& table = tables_[length] = context_.shared("roots", dtype_, 2 * room);
    b_.for_range(integer(0), integer(room), integer(rows_), [&](Value first) {
      const Value k = b_.offset(first, b_.thread());
      const Complex root = backward_root(k, length);
      addressing_.store_now(table, k, 0, kNoValue, root.real);
      addressing_.store_now(table, k, room, kNoValue, root.imaginary);
    });
  }

  // exp(-2 pi i k power / n). A GPU multiplies most from a few, since errors grow with the power.
  Complex twiddle_factor(Value k, int power, int64_t n, int64_t length) {
    constexpr int kComputedEvery = 4;
    if (!context_.simt) {
      const Value at = b_.scale_by(k, power * (length / n));
      return {addressing_.load_now(tables_[length], at, 0),
              addressing_.load_now(tables_[length], at, ir::round_up(length, rows_))};
    }
    if (power == 1 || power == kComputedEvery) return backward_root(b_.scale_by(k, power), n);
    const int low = power % kComputedEvery;
    const int step = low == 0 ? kComputedEvery : power == low ? 1 : low;
    return multiply(b_, twiddle_factor(k, power - step, n, length),
                    twiddle_factor(k, step, n, length));
  }

  void add_members(Stores& stores, const Row& row, absl::Span<const Index> positions) {
    const ir::Dims shape = {shape_.outer, schedule_.inner.extent, shape_.inner};
    Points points;
    for (const Index at : positions) {
      points.sites.push_back({.point = ir::Point::of(pool_, context_.group.domain, {}, {},
                                                     {row.outer, at, row.inner}, shape),
                              .mask = row.mask});
      points.valid.push_back(row.mask);
    }
    stores.add_points(points);
  }

  // From the results of the item's butterfly, which are `count` apart.
  void store_members_of(const Item& item, const std::vector<Complex>& results, int64_t count) {
    const auto parts = static_cast<int>(schedule_.inner.extent / count / std::ssize(results));
    const Row row = enter(item);
    Stores stores(context_, values_);
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      in_registers_ = results[i];
      std::vector<Index> positions(parts);
      for (int part = 0; part < parts; ++part)
        positions[part] = position(item.number, count, parts, i * count * parts + part);
      add_members(stores, row, positions);
    }
    stores.flush();
  }

  void store_members() {
    const int64_t length = schedule_.inner.extent;
    const int64_t transformed = context_.graph[context_.group.transforms.back()].type.shape[1];
    const bool is_across = !schedule_.inner_fastest;
    const bool has_pairs =
        std::ranges::any_of(context_.group.members, [&](const ir::Member& member) {
          return kind(context_.graph[member.node].op) == ir::OpKind::kPairs;
        });
    // Reals that were transformed as pairs are taken in pairs.
    const int widest =
        std::max(lane_width(is_across, has_pairs ? 2 : 1), length == 2 * transformed ? 2 : 1);
    // Elements k and n - k of a real signal's spectrum are made of the same two.
    // Short rows are stored in order instead, since each half would fill only part of a line.
    const bool is_mirrored = context_.simt && length == transformed + 1 &&
                             (is_across || transformed * ir::byte_size(dtype_) > kLineBytes);
    const int64_t count = is_mirrored ? length / 2 : length;
    Stores stores(context_, values_);
    for_each_run(count, widest, is_across, kStoredAtOnce, [&](Items items, int width) {
      for (const Item& item : items) {
        std::vector<Index> positions(width);
        for (int i = 0; i < width; ++i)
          positions[i] = position(item.number, count / width, width, i);
        if (is_mirrored)
          positions.push_back(pool_.add(pool_.offset(transformed), positions[0], -1));
        add_members(stores, enter(item), positions);
      }
      stores.flush();
    });
    if (!is_mirrored || length % 2 == 0) return;
    for_each(0, 1, is_across, 1, [&](Items items) {
      add_members(stores, enter(items[0]), {pool_.offset(count)});
      stores.flush();
    });
  }

  Context& context_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::Schedule& schedule_;
  ir::FourierShape shape_;  // all the transforms have its rows
  DType dtype_;
  int rows_;  // of the block
  int threads_;
  Memory memory_;
  Values values_;
  size_t finished_ = 0;
  Value slot_ = kNoValue;
  std::optional<Complex> in_registers_;  // the element that members are being computed from
  absl::flat_hash_map<std::pair<NodeId, Value>, Complex> loaded_;
  absl::flat_hash_map<int64_t, Memory> tables_;  // by length
};

}  // namespace

void lower_transforms(Context& context) { TransformKernel(context).lower(); }

}  // namespace braze::codegen
