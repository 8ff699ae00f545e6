// A thread runs all the steps of one row.
//
// Several steps are written out together, with their stores last, so that their loads can all be
// made first. Where the steps of a row are neighbours in memory, such loads would not be coalesced.
// A block then takes a run of steps in three phases: all threads compute what does not depend on
// the state, with neighbours along the steps; one warp runs the steps, a thread for each row; and
// all threads store the results. Shared memory transposes in between.
#include <algorithm>
#include <bit>
#include <deque>

#include "codegen/loops/kernels.h"
#include "codegen/loops/loop_state.h"

namespace braze::codegen {
namespace {

using Stream = ir::LoopKernel::Stream;

class RecurrenceKernel {
 public:
  RecurrenceKernel(Context& context, const ir::LoopKernel& kernel)
      : context_(context),
        graph_(context.graph),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        kernel_(kernel),
        thread_(b_.cast(b_.thread(), addressing_.index_type())),
        first_row_(
            b_.scale_by(b_.cast(b_.block(), addressing_.index_type()), kernel.rows_per_block)),
        own_(row_at(thread_)) {
    addressing_.must_hold(kernel.blocks * kernel.threads);
    if (kernel.is_staged) {
      own_.exists = b_.both(
          own_.exists, b_.compute(Op::kLess, thread_, addressing_.literal(kernel.rows_per_block)));
    }
    is_first_ = b_.compute(Op::kEqual, b_.offset(first_row_, thread_), addressing_.literal(0));
  }

  void lower() {
    if (kernel_.is_staged || kernel_.lanes > 1) return run(own_.exists);
    // A CPU's lanes cannot branch apart, so there the spare ones are masked.
    b_.if_then(context_.simt ? own_.exists : kNoValue,
               [&] { run(context_.simt ? kNoValue : own_.exists); });
  }

 private:
  struct Row {
    Index index;
    Value exists;
    Index lane = ir::IndexPool::kZero;
  };
  // The shared arrays of a value, one for each of a row's elements.
  using Arrays = std::vector<Memory>;

  Row row_at(Value in_block) {
    const Value row = b_.named(b_.offset(first_row_, in_block), "row");
    const bool is_whole = kernel_.rows % kernel_.rows_per_block == 0;
    const Value exists =
        is_whole ? kNoValue : b_.compute(Op::kLess, row, addressing_.size("rows", kernel_.rows));
    const int lanes = kernel_.lanes;
    if (lanes == 1) return {addressing_.bind(row, kernel_.rows), exists};
    const Index lane =
        addressing_.bind(b_.compute(Op::kAnd, row, addressing_.literal(lanes - 1)), lanes);
    if (kernel_.rows == lanes) return {lane, exists, lane};
    const Value whole =
        b_.compute(Op::kShiftRight, row, addressing_.literal(std::countr_zero<unsigned>(lanes)));
    return {pool_.add(lane, addressing_.bind(whole, kernel_.rows / lanes), lanes), exists, lane};
  }

  // Of the threads that have the same elements, the first stores them.
  Value writer(const ir::Share& share, Value mask) {
    if (share.rows == 1) return is_first_;
    if (share.lanes == 1) return mask;
    return b_.both(mask,
                   b_.compute(Op::kEqual, addressing_.emit(own_.lane), addressing_.literal(0)));
  }
  void store_results(LoopState& state, Value steps, Value mask) {
    state.store_results(steps, [&](const ir::Share& share) { return writer(share, mask); });
  }

  Value number(int64_t value) { return b_.integer(DType::kI64, value); }
  [[nodiscard]] NodeId window(const Stream& stream) const {
    return graph_[stream.update].operands[1];
  }
  ir::Coordinates element(NodeId id, const ir::Share& share, Index row, int64_t which) {
    return share.element(pool_, graph_[id].type.shape, row, which);
  }
  // In the step that was entered last.
  Index place(const Stream& stream, Index row, int64_t which) {
    const ir::Node& update = graph_[stream.update];
    const ir::Coordinates at = element(window(stream), stream.share, row, which);
    return ir::flatten(pool_,
                       ir::window_position(pool_, graph_, update, at,
                                           graph_[window(stream)].type.shape, update.type.shape),
                       update.type.shape);
  }
  Memory result(const Stream& stream) { return context_.output(graph_.outputs[stream.result]); }

  void run(Value mask) {
    LoopState state(context_, kernel_, own_.index, mask);
    if (kernel_.count == ir::kNoNode) return run_while(state, mask);
    // The test keeps what leaves the loop from running when there is no step.
    b_.if_then(b_.compute(Op::kLess, number(0), state.count()), [&] {
      if (kernel_.is_staged) return run_staged(state);
      const int together = kernel_.steps_at_once;
      const Value whole =
          together == 1 ? number(0) : b_.compute(Op::kAnd, state.count(), number(-together));
      if (together > 1) {
        b_.for_range(number(0), whole, number(together),
                     [&](Value step) { take_steps(state, step, together, mask); });
      }
      b_.for_range(whole, state.count(), number(1),
                   [&](Value step) { take_steps(state, step, 1, mask); });
    });
    store_results(state, state.count(), mask);
  }

  void run_while(LoopState& state, Value mask) {
    const Value taken = b_.named(b_.variable(number(0)), "taken");
    b_.repeat_while([&] { return state.read()[0][0]; },
                    [&] {
                      const Value step = b_.read(taken);
                      take_steps(state, step, 1, mask);
                      b_.write(taken, b_.offset_by(step, 1));
                    });
    store_results(state, b_.read(taken), mask);
  }

  // With a slot, the staged values are there in shared memory.
  void take_steps(LoopState& state, Value first, int count, Value mask, Value slot = kNoValue) {
    b_.named(first, "step");
    LoopState::Registers registers = state.read();
    std::deque<Values> steps;
    std::vector<std::vector<Write>> writes(kernel_.streams.size());
    for (int i = 0; i < count; ++i) {
      Values& values = steps.emplace_back(context_);
      values.share_reductions(kernel_.lanes, own_.lane);
      state.enter(values, b_.offset_by(first, i), registers,
                  [&](NodeId id, const ir::Coordinates& at, Value /*mask*/) {
                    return staged_value(id, at, slot);
                  });
      for (size_t s = 0; s < writes.size(); ++s) {
        const Stream& stream = kernel_.streams[s];
        const bool is_shared = stream.share.rows == 1;
        for (int64_t which = 0; which < stream.share.count(); ++which) {
          const ir::Coordinates at = element(window(stream), stream.share, own_.index, which);
          writes[s].push_back({place(stream, own_.index, which), writer(stream.share, mask),
                               values.at(window(stream), at, is_shared ? kNoValue : mask)});
        }
      }
      registers = state.next(values, mask);
    }
    for (Values& values : steps) values.raise_faults();
    for (size_t s = 0; s < writes.size(); ++s) {
      if (!kernel_.streams[s].is_staged) addressing_.store(result(kernel_.streams[s]), writes[s]);
      for (size_t which = 0; kernel_.streams[s].is_staged && which < writes[s].size(); ++which) {
        addressing_.store_now(outgoing_[s][which], slot, 0, kNoValue, writes[s][which].value);
      }
    }
    state.write(registers);
  }

  Value staged_value(NodeId id, const ir::Coordinates& at, Value slot) {
    const auto staged = std::ranges::find(kernel_.staged, id, &ir::LoopKernel::Staged::node);
    if (staged == kernel_.staged.end()) return kNoValue;
    const int64_t which =
        staged->share.number_of(pool_, graph_[id].type.shape, own_.index, at).value();
    return addressing_.load_now(incoming_[staged - kernel_.staged.begin()][which], slot, 0);
  }

  // A step has read its staged values before it stores its own, so those take the same arrays.
  void declare_arrays() {
    std::array<Arrays, ir::kDTypeCount> declared;
    std::array<size_t, ir::kDTypeCount> used{};
    const auto arrays_for = [&](NodeId id, int64_t count) {
      const DType dtype = graph_[id].type.dtype;
      Arrays& known = declared[static_cast<size_t>(dtype)];
      size_t& next = used[static_cast<size_t>(dtype)];
      Arrays arrays;
      for (; count > 0; --count) {
        if (next == known.size())
          known.push_back(
              context_.shared("staged", dtype, int64_t{kernel_.rows_per_block} * pitch()));
        arrays.push_back(known[next++]);
      }
      return arrays;
    };
    for (const auto& [node, share] : kernel_.staged)
      incoming_.push_back(arrays_for(node, share.count()));
    used = {};
    for (const Stream& stream : kernel_.streams) {
      outgoing_.push_back(arrays_for(window(stream), stream.is_staged ? stream.share.count() : 0));
    }
  }

  // One column of padding keeps the rows in different banks.
  [[nodiscard]] int pitch() const { return kernel_.steps_at_once + 1; }

  // A row and a step that the thread takes in the first and the last phase.
  struct Cell {
    Row row;
    Value slot;
  };

  // The first run lacks this many steps at its start.
  Value missing_steps() {
    const int64_t slot = kernel_.aligned_slot;
    if (slot < 0) return number(0);
    const Value start = b_.scalar("start", DType::kI64, {ir::Binding::Kind::kScalar, slot});
    return b_.compute(Op::kAnd, kernel_.strides[slot] > 0 ? start : b_.compute(Op::kNot, start),
                      number(kernel_.steps_at_once - 1));
  }

  void run_staged(LoopState& state) {
    declare_arrays();
    const int run = kernel_.steps_at_once;
    const Value column = b_.compute(Op::kAnd, thread_, addressing_.literal(run - 1));
    const Value top =
        b_.compute(Op::kShiftRight, thread_, addressing_.literal(std::countr_zero<unsigned>(run)));
    const Value begin = b_.difference(number(0), missing_steps());
    b_.for_range(begin, state.count(), number(run), [&](Value first) {
      const Value step = b_.offset(b_.named(first, "first_step"), b_.cast(column, DType::kI64));
      const Value is_taken = b_.both(b_.compute(Op::kLessEqual, number(0), step),
                                     b_.compute(Op::kLess, step, state.count()));
      std::vector<Cell> cells;
      for (int below = 0; below < kernel_.rows_per_block; below += kernel_.threads / run) {
        const Value in_block = b_.offset_by(top, below);
        Row row = row_at(in_block);
        row.exists = b_.both(row.exists, is_taken);
        cells.push_back({row, b_.offset(b_.scale_by(in_block, pitch()), column)});
      }
      bring_in(state, step, cells);
      b_.barrier();
      b_.if_then(own_.exists, [&] {
        const Value end = b_.compute(Op::kMinimum, b_.offset_by(first, run), state.count());
        b_.for_range(b_.compute(Op::kMaximum, first, number(0)), end, number(1), [&](Value own) {
          const Value within = b_.cast(b_.difference(own, first), addressing_.index_type());
          take_steps(state, own, 1, kNoValue, b_.offset(b_.scale_by(thread_, pitch()), within));
        });
      });
      b_.barrier();
      send_out(state, step, cells);
    });
  }

  void bring_in(LoopState& state, Value step, const std::vector<Cell>& cells) {
    Values values(context_);
    const LoopState::Registers none;
    state.enter(values, step, none);
    std::vector<std::tuple<Memory, Value, Value>> stores;
    for (const auto& [row, slot] : cells) {
      for (size_t i = 0; i < incoming_.size(); ++i) {
        const auto& [node, share] = kernel_.staged[i];
        for (int64_t which = 0; which < share.count(); ++which) {
          stores.emplace_back(incoming_[i][which], slot,
                              values.at(node, element(node, share, row.index, which), row.exists));
        }
      }
    }
    values.raise_faults();
    for (const auto& [array, slot, value] : stores)
      addressing_.store_now(array, slot, 0, kNoValue, value);
  }

  // A thread refills only the cells that it has sent out, so no barrier follows.
  void send_out(LoopState& state, Value step, const std::vector<Cell>& cells) {
    Values values(context_);
    const LoopState::Registers none;
    state.enter(values, step, none);
    for (size_t s = 0; s < outgoing_.size(); ++s) {
      std::vector<Write> writes;
      for (const auto& [row, slot] : cells) {
        for (int64_t which = 0; which < std::ssize(outgoing_[s]); ++which) {
          writes.push_back({place(kernel_.streams[s], row.index, which), row.exists,
                            addressing_.load_now(outgoing_[s][which], slot, 0, row.exists)});
        }
      }
      if (!writes.empty()) addressing_.store(result(kernel_.streams[s]), writes);
    }
  }

  Context& context_;
  const ir::Graph& graph_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const ir::LoopKernel& kernel_;
  Value thread_;
  Value first_row_;
  Row own_;
  Value is_first_ = kNoValue;
  std::vector<Arrays> incoming_;  // by staged value
  std::vector<Arrays> outgoing_;  // by stream
};

}  // namespace

void lower_recurrence(Context& context, const ir::LoopKernel& kernel) {
  RecurrenceKernel(context, kernel).lower();
}

}  // namespace braze::codegen
