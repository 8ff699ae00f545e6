// A block runs all the steps of one row, with the state and the stages in shared memory. A step
// writes the second copy of the state while it reads the first, and the two then change places.
#include <bit>
#include <map>

#include <set>
#include "absl/container/flat_hash_map.h"
#include "codegen/loops/kernels.h"
#include "codegen/loops/loop_state.h"

namespace braze::codegen {
namespace {

using Kernel = ir::LoopKernel;

constexpr int64_t kMostUnrolledRounds = 4;
constexpr int64_t kTermsAtOnce = 8;

class BlockRowsKernel {
 public:
  BlockRowsKernel(Context& context, const Kernel& kernel)
      : context_(context),
        graph_(context.graph),
        b_(context.b),
        addressing_(context.addressing),
        pool_(context.pool),
        kernel_(kernel),
        thread_(b_.cast(b_.thread(), addressing_.index_type())),
        block_(b_.named(b_.cast(b_.block(), addressing_.index_type()), "row")),
        row_(kernel.rows == 1 ? ir::IndexPool::kZero : addressing_.bind(block_, kernel.rows)),
        state_(context, kernel, row_, kNoValue) {
    for (const Kernel::Carried& carried : kernel.carried) {
      if (carried.is_tiled) declare("state", carried.value, carried.share, 2);
    }
    for (const Kernel::Stage& stage : kernel.stages) declare("stage", stage.node, stage.share, 1);
  }

  void lower() {
    load_state();
    Value steps = state_.count();
    if (kernel_.count == ir::kNoNode) {
      const Value taken = b_.named(b_.variable(number(0)), "taken");
      const auto goes_on = [&] {
        return addressing_.load_now(arrays_.at(kernel_.carried[0].value).memory,
                                    parity_of(b_.read(taken)), 0);
      };
      b_.repeat_while(goes_on, [&] {
        take_step(b_.read(taken));
        b_.write(taken, b_.offset_by(b_.read(taken), 1));
      });
      steps = b_.read(taken);
    } else {
      // The test keeps what leaves the loop from running when there is no step.
      b_.if_then(b_.compute(Op::kLess, number(0), steps), [&] {
        b_.for_range(number(0), steps, number(1), [&](Value step) { take_step(step); });
      });
    }
    store_state(steps);
  }

 private:
  struct Array {
    Memory memory;
    ir::Share share;
    bool has_two_copies;
  };
  // One of a row's elements. Spare threads repeat the last, and it does not count for them.
  struct Place {
    Value number;
    Index index;
    Value counts;
  };

  void declare(std::string_view name, NodeId id, const ir::Share& share, int copies) {
    arrays_[id] = {context_.shared(name, graph_[id].type.dtype, copies * share.count()), share,
                   copies == 2};
  }
  Value number(int64_t value) { return b_.integer(DType::kI64, value); }
  Value parity_of(Value step) {
    return b_.cast(b_.compute(Op::kAnd, step, number(1)), addressing_.index_type());
  }
  // In the copy that this step reads.
  Value slot(const Array& array, Value element, Value step) {
    return array.has_two_copies
               ? b_.offset(element, b_.scale_by(parity_of(step), array.share.count()))
               : element;
  }
  ir::Coordinates element(NodeId id, const ir::Share& share, const Place& place) {
    return share.element(pool_, graph_[id].type.shape, row_, place.index);
  }
  // All blocks compute what the rows have in common, and the first stores it.
  Value writer(const ir::Share& share, const Place& place) {
    if (share.rows == kernel_.rows) return place.counts;
    return b_.both(place.counts, b_.compute(Op::kEqual, block_, addressing_.literal(0)));
  }

  // Gives `body` some places at a time, whose loads it can make together. All threads come along.
  void for_places(int64_t count, int lanes, absl::FunctionRef<void(absl::Span<const Place>)> body) {
    const int64_t each = kernel_.threads / lanes;
    const int64_t at_once =
        std::min(ir::ceil_div(count, each), lanes > 1 ? 1 : kMostUnrolledRounds);
    const Value own = b_.compute(Op::kShiftRight, thread_,
                                 addressing_.literal(std::countr_zero<unsigned>(lanes)));
    const auto visit = [&](Value first) {
      std::vector<Place> places;
      for (int64_t round = 0; round < at_once; ++round) {
        const Value wanted = b_.offset_by(b_.offset(first, own), round * each);
        const Value clamped = b_.compute(Op::kMinimum, wanted, addressing_.literal(count - 1));
        places.push_back({clamped,
                          count == 1 ? ir::IndexPool::kZero : addressing_.bind(clamped, count),
                          b_.compute(Op::kLess, wanted, addressing_.literal(count))});
      }
      body(places);
    };
    if (count <= at_once * each) return visit(addressing_.literal(0));
    b_.for_range(addressing_.literal(0), addressing_.literal(count),
                 addressing_.literal(at_once * each), visit);
  }

  // `values` then computes `computed`, and loads the other arrays.
  void enter(Values& values, Value step, NodeId computed = ir::kNoNode) {
    state_.enter(values, step, no_registers_,
                 [this, step, computed](NodeId id, const ir::Coordinates& at, Value mask) {
                   const auto found = arrays_.find(id);
                   if (found == arrays_.end() || id == computed) return kNoValue;
                   const Array& array = found->second;
                   const Index within = array.share.split(pool_, graph_[id].type.shape, at).within;
                   return addressing_.load_now(
                       array.memory, slot(array, addressing_.emit(within), step), 0, mask);
                 });
  }

  void load_state() {
    for (const Kernel::Carried& carried : kernel_.carried) {
      if (!carried.is_tiled) continue;
      for_places(carried.share.count(), 1, [&](absl::Span<const Place> places) {
        Values values(context_);
        for (const Place& place : places) {
          const Value first =
              values.at(carried.initial, element(carried.value, carried.share, place), kNoValue);
          addressing_.store_now(arrays_.at(carried.value).memory, place.number, 0, place.counts,
                                first);
        }
        values.raise_faults();
      });
    }
    b_.barrier();
  }

  void store_state(Value steps) {
    for (const Kernel::Carried& carried : kernel_.carried) {
      if (!carried.is_tiled || carried.result < 0) continue;
      const Array& array = arrays_.at(carried.value);
      for_places(carried.share.count(), 1, [&](absl::Span<const Place> places) {
        std::vector<Write> writes;
        for (const Place& place : places) {
          writes.push_back(
              {ir::flatten(pool_, element(carried.value, carried.share, place),
                           graph_[carried.value].type.shape),
               writer(carried.share, place),
               addressing_.load_now(array.memory, slot(array, place.number, steps), 0)});
        }
        addressing_.store(context_.output(graph_.outputs[carried.result]), writes);
      });
    }
    state_.store_shared_results(steps);
  }

  void take_step(Value step) {
    b_.named(step, "step");
    for (size_t i = 0; i < kernel_.stages.size(); ++i) {
      const Kernel::Stage& stage = kernel_.stages[i];
      for_places(stage.share.count(), stage.lanes,
                 [&](absl::Span<const Place> places) { compute_stage(stage, step, places); });
      if (i + 1 == kernel_.stages.size() || kernel_.stages[i + 1].level != stage.level)
        b_.barrier();
    }
    // Values of one size often share their work.
    std::set<int64_t> counts;
    for (const Kernel::Carried& carried : kernel_.carried) {
      if (carried.is_tiled) counts.insert(carried.share.count());
    }
    for (const Kernel::Stream& stream : kernel_.streams) counts.insert(stream.share.count());
    for (const int64_t count : counts)
      for_places(count, 1,
                 [&](absl::Span<const Place> places) { finish_step(step, count, places); });
    b_.barrier();
  }

  void compute_stage(const Kernel::Stage& stage, Value step, absl::Span<const Place> places) {
    Values values(context_);
    enter(values, step, stage.node);
    const bool reduces = kind(graph_[stage.node].op) == ir::OpKind::kReduction;
    std::vector<Value> results;
    if (reduces) results = reduce(stage, values, places);
    for (size_t i = 0; !reduces && i < places.size(); ++i)
      results.push_back(
          values.at(stage.node, element(stage.node, stage.share, places[i]), kNoValue));
    values.raise_faults();
    const Value leads = b_.compute(Op::kEqual, lane_of(stage), addressing_.literal(0));
    for (size_t i = 0; i < places.size(); ++i) {
      addressing_.store_now(arrays_.at(stage.node).memory, places[i].number, 0,
                            b_.both(places[i].counts, stage.lanes > 1 ? leads : kNoValue),
                            results[i]);
    }
  }

  Value lane_of(const Kernel::Stage& stage) {
    return stage.lanes == 1 ? addressing_.literal(0)
                            : b_.compute(Op::kAnd, thread_, addressing_.literal(stage.lanes - 1));
  }

  std::vector<Value> reduce(const Kernel::Stage& stage, Values& values,
                            absl::Span<const Place> places) {
    const ir::Node& node = graph_[stage.node];
    const int64_t length = ir::reduced_length(graph_, node);
    const Reducer reducer(context_, stage.node);
    std::vector<StateVariable> totals;
    totals.reserve(places.size());
    for (size_t i = 0; i < places.size(); ++i) totals.emplace_back(b_, reducer.identity());
    // The lane's terms from `first` on, which is at most `last`. They count where `exist` holds.
    const auto add = [&](Value first, int64_t last, int64_t count, Value exist) {
      const Index start = addressing_.bind(first, last + 1);
      for (size_t i = 0; i < places.size(); ++i) {
        const ir::Coordinates at = element(stage.node, stage.share, places[i]);
        std::vector<Term> terms;
        terms.reserve(count);
        for (int64_t term = 0; term < count; ++term)
          terms.push_back(
              values.term(stage.node, at, pool_.add(start, pool_.literal(term * stage.lanes))));
        const State before = totals[i].read();
        totals[i].write(select(b_, exist, reducer.add(before, terms), before));
      }
      values.raise_faults();
    };
    const Value lane = lane_of(stage);
    const int64_t run = std::max<int64_t>(kTermsAtOnce / std::ssize(places), 1);
    const int64_t in_loop = length / (run * stage.lanes) * run * stage.lanes;
    const int64_t whole = length / stage.lanes * stage.lanes;
    if (in_loop > 0) {
      b_.for_range(
          lane, addressing_.literal(in_loop), addressing_.literal(run * stage.lanes),
          [&](Value first) { add(first, in_loop - (run - 1) * stage.lanes - 1, run, kNoValue); });
    }
    if (whole > in_loop)
      add(b_.offset_by(lane, in_loop), in_loop + stage.lanes - 1, (whole - in_loop) / stage.lanes,
          kNoValue);
    if (length > whole) {
      const Value wanted = b_.offset_by(lane, whole);
      add(b_.compute(Op::kMinimum, wanted, addressing_.literal(length - 1)), length - 1, 1,
          b_.compute(Op::kLess, wanted, addressing_.literal(length)));
    }
    std::vector<Value> results;
    results.reserve(totals.size());
    for (const StateVariable& total : totals)
      results.push_back(reducer.finish(reducer.across_lanes(total.read(), stage.lanes)));
    return results;
  }

  // Computes the next state and the streams that have so many elements in a row.
  void finish_step(Value step, int64_t count, absl::Span<const Place> places) {
    Values values(context_);
    enter(values, step);
    std::vector<std::tuple<const Array*, const Place*, Value>> nexts;
    std::map<int, std::vector<Write>> writes;  // by result
    for (const Place& place : places) {
      for (const Kernel::Carried& carried : kernel_.carried) {
        if (!carried.is_tiled || carried.share.count() != count) continue;
        nexts.emplace_back(
            &arrays_.at(carried.value), &place,
            values.at(carried.next, element(carried.value, carried.share, place), kNoValue));
      }
      for (const Kernel::Stream& stream : kernel_.streams) {
        if (stream.share.count() != count) continue;
        const ir::Node& update = graph_[stream.update];
        const NodeId window = update.operands[1];
        const ir::Coordinates at = element(window, stream.share, place);
        const ir::Coordinates to = ir::window_position(
            pool_, graph_, update, at, graph_[window].type.shape, update.type.shape);
        writes[stream.result].push_back({ir::flatten(pool_, to, update.type.shape),
                                         writer(stream.share, place),
                                         values.at(window, at, kNoValue)});
      }
    }
    values.raise_faults();
    for (const auto& [array, place, value] : nexts) {
      addressing_.store_now(array->memory, slot(*array, place->number, b_.offset_by(step, 1)), 0,
                            place->counts, value);
    }
    for (const auto& [result, stores] : writes)
      addressing_.store(context_.output(graph_.outputs[result]), stores);
  }

  Context& context_;
  const ir::Graph& graph_;
  Builder& b_;
  Addressing& addressing_;
  ir::IndexPool& pool_;
  const Kernel& kernel_;
  Value thread_;
  Value block_;
  Index row_;
  LoopState state_;  // only its counters
  const LoopState::Registers no_registers_;
  absl::flat_hash_map<NodeId, Array> arrays_;
};

}  // namespace

void lower_block_rows(Context& context, const ir::LoopKernel& kernel) {
  BlockRowsKernel(context, kernel).lower();
}

}  // namespace braze::codegen
