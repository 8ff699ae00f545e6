#include "codegen/lower/combine.h"

#include <algorithm>
#include <bit>

namespace braze::codegen {

Combiner::Combiner(Context& context, Tiling& tiling)
    : context_(context),
      b_(context.b),
      addressing_(context.addressing),
      tiling_(tiling),
      row_threads_(context.schedule.row_threads()),
      lanes_(
          std::clamp(context.warp_size / tiling.inner_stride(), 1, context.schedule.inner.threads)),
      warps_(context.schedule.inner.threads / lanes_) {}

void Combiner::across_lanes(Partial& partial, int lanes) {
  for (int bit = 1; bit < lanes; bit *= 2) {
    const int distance = bit * tiling_.inner_stride();
    const State& own = partial.state;
    State other;
    for (const Value value : own) other.push_back(b_.shuffle(Code::kShuffleXor, value, distance));
    if (partial.reducer->commutes()) {
      partial.state = partial.reducer->merge(own, other);
      continue;
    }
    const Value is_first =
        b_.compute(Op::kEqual, tiling_.thread_digit(distance, 2), addressing_.literal(0));
    partial.state =
        partial.reducer->merge(select(b_, is_first, own, other), select(b_, is_first, other, own));
  }
}

Combiner::Arrays Combiner::publish(const State& state) {
  const int stride = tiling_.inner_stride();
  const Value slot =
      b_.offset(b_.scale_by(tiling_.thread_digit(stride * lanes_, warps_), row_threads_),
                tiling_.row_thread());
  const Value writes = lanes_ == 1 ? kNoValue
                                   : b_.compute(Op::kEqual, tiling_.thread_digit(stride, lanes_),
                                                addressing_.literal(0));
  Arrays arrays;
  for (const Value value : state) {
    const auto type = static_cast<size_t>(b_.dtype(value));
    if (arrays_in_use_[type] == arrays_[type].size()) {
      arrays_[type].push_back(
          context_.shared("of_warp", b_.dtype(value), int64_t{warps_} * row_threads_));
    }
    arrays.push_back(arrays_[type][arrays_in_use_[type]++]);
    addressing_.store_now(arrays.back(), slot, 0, writes, value);
  }
  return arrays;
}

// Every warp merges all the warps' states, sharing them out among its lanes.
void Combiner::collect(const std::vector<Published>& published) {
  if (published.empty()) return;
  b_.barrier();
  const int readers = std::min(lanes_, warps_);
  const int64_t step = int64_t{readers} * row_threads_;
  const int64_t end = int64_t{warps_} * row_threads_;
  const Value slot =
      b_.offset(b_.scale_by(tiling_.thread_digit(tiling_.inner_stride(), readers), row_threads_),
                tiling_.row_thread());
  for (const auto& [partial, arrays] : published) partial->state = load(arrays, slot, 0);
  // Long merges stay in a loop, which is quicker to compile.
  if (end > 2 * step && published.front().arrays.size() > 1) {
    std::vector<StateVariable> totals;
    totals.reserve(published.size());
    for (const Published& each : published) totals.emplace_back(b_, each.partial->state);
    b_.for_range(addressing_.literal(step), addressing_.literal(end), addressing_.literal(step),
                 [&](Value offset) {
                   for (size_t i = 0; i < totals.size(); ++i) {
                     const State next = load(published[i].arrays, b_.offset(slot, offset), 0);
                     totals[i].write(published[i].partial->reducer->merge(totals[i].read(), next));
                   }
                 });
    for (size_t i = 0; i < totals.size(); ++i) published[i].partial->state = totals[i].read();
  } else {
    for (const auto& [partial, arrays] : published) {
      for (int64_t offset = step; offset < end; offset += step) {
        partial->state = partial->reducer->merge(partial->state, load(arrays, slot, offset));
      }
    }
  }
  for (const Published& each : published) across_lanes(*each.partial, readers);
}

State Combiner::load(const Arrays& arrays, Value slot, int64_t offset, Value mask) {
  State state;
  for (const Memory& array : arrays)
    state.push_back(addressing_.load_now(array, slot, offset, mask));
  return state;
}

void Combiner::across_threads(std::vector<Partial>& partials) {
  for (Partial& partial : partials) across_lanes(partial, lanes_);
  if (warps_ == 1) return;
  std::vector<Published> published;
  for (Partial& partial : partials) {
    int64_t bytes = 0;
    for (const Value value : partial.state) {
      bytes += int64_t{warps_} * row_threads_ * byte_size(b_.dtype(value));
    }
    if (bytes_in_use_ > 0 &&
        bytes_in_use_ + bytes > context_.target.tuning->lowering.max_combining_bytes) {
      collect(std::exchange(published, {}));
      b_.barrier();
      arrays_in_use_ = {};
      bytes_in_use_ = 0;
    }
    bytes_in_use_ += bytes;
    published.push_back({&partial, publish(partial.state)});
  }
  collect(published);
}

// The same for all threads of the block. The last also resets the counter for the next launch.
Value arrives_last(Context& context, Value tile) {
  Builder& b = context.b;
  Addressing& addressing = context.addressing;
  const Memory counters = context.arrival_counters();
  const Value is_first_thread = b.compute(Op::kEqual, b.thread(), b.integer(DType::kI32, 0));
  // A fence is slow, and beside a barrier that of one thread orders the accesses of its block.
  const auto fence_if = [&](Value condition) {
    b.if_then(context.simt ? condition : kNoValue, [&] { b.fence(); });
  };
  if (context.simt) b.barrier();
  fence_if(is_first_thread);
  const Value counter =
      addressing.atomic(counters, Op::kAdd, tile, is_first_thread, b.integer(DType::kU32, 1));
  const Value is_last = b.compute(Op::kEqual, counter,
                                  b.size("last_ticket", DType::kU32, context.schedule.splits - 1));
  addressing.store_now(counters, tile, 0, is_last, b.integer(DType::kU32, 0));
  fence_if(is_last);
  if (!context.simt) return b.shuffle(Code::kShuffleFrom, is_last, 0);
  const Memory flag = context.shared("is_last", DType::kBool, 1);
  addressing.store_now(flag, addressing.literal(0), 0, is_first_thread, is_last);
  b.barrier();
  return addressing.load_now(flag, addressing.literal(0), 0);
}

int Combiner::splits_at_once(const std::vector<Partial>& partials) const {
  if (!context_.simt) return 1;
  int loads = 0;
  for (const Partial& partial : partials) loads += static_cast<int>(partial.state.size());
  const ir::LoweringTuning& tuning = context_.target.tuning->lowering;
  const int most = std::clamp(tuning.loads_at_once / loads, 1, tuning.max_splits_at_once);
  // The kernel of a single row serves every length.
  const ir::Schedule& schedule = context_.schedule;
  if (schedule.rows.empty()) return most;
  const auto needed = static_cast<unsigned>(ir::ceil_div(schedule.splits, schedule.inner.threads));
  return std::min(most, static_cast<int>(std::bit_ceil(needed)));
}

void Combiner::merge_splits(const std::vector<Partial>& partials,
                            const std::vector<Arrays>& scratch,
                            const std::vector<StateVariable>& totals) {
  const int threads = context_.schedule.inner.threads;
  const Value splits = addressing_.size("splits", context_.schedule.splits);
  for (size_t i = 0; i < totals.size(); ++i) totals[i].write(partials[i].reducer->identity());
  const int at_once = splits_at_once(partials);
  addressing_.must_hold((context_.schedule.blocks() + int64_t{threads} * at_once) * row_threads_);
  b_.for_range(
      addressing_.literal(0), splits, addressing_.literal(int64_t{threads} * at_once),
      [&](Value first) {
        std::vector<State> states;
        states.reserve(totals.size());
        for (const StateVariable& total : totals) states.push_back(total.read());
        for (int turn = 0; turn < at_once; ++turn) {
          const Value split =
              b_.offset_by(b_.offset(first, tiling_.inner_thread()), int64_t{turn} * threads);
          const Value exists = b_.compute(Op::kLess, split, splits);
          const Value block = b_.offset(b_.scale(tiling_.row_tile(), splits), split);
          const Value slot = b_.offset(b_.scale_by(block, row_threads_), tiling_.row_thread());
          for (size_t i = 0; i < partials.size(); ++i) {
            const State state = load(scratch[i], slot, 0, exists);
            states[i] = select(b_, exists, partials[i].reducer->merge(states[i], state), states[i]);
          }
        }
        for (size_t i = 0; i < totals.size(); ++i) totals[i].write(states[i]);
      });
}

void Combiner::hand_in(const std::vector<Partial>& partials, const std::vector<Arrays>& scratch) {
  const Value slot =
      b_.offset(b_.scale_by(b_.cast(b_.block(), addressing_.index_type()), row_threads_),
                tiling_.row_thread());
  for (size_t i = 0; i < partials.size(); ++i) {
    for (size_t field = 0; field < scratch[i].size(); ++field) {
      addressing_.store_now(scratch[i][field], slot, 0, tiling_.leads(), partials[i].state[field]);
    }
  }
}

std::vector<Combiner::Arrays> Combiner::scratch_for(const std::vector<Partial>& partials) {
  std::vector<Arrays> scratch;
  for (const Partial& partial : partials) {
    Arrays& arrays = scratch.emplace_back();
    for (const Value value : partial.state) {
      arrays.push_back(
          context_.scratch("of_block", b_.dtype(value), context_.schedule.blocks() * row_threads_));
    }
  }
  return scratch;
}

// The threads merge their own states, and in the last block then those of all blocks. As two rounds
// of a loop, that code is compiled once. The barriers of arrives_last lie between the rounds.
void Combiner::across_blocks(std::vector<Partial>& partials, absl::FunctionRef<void()> then) {
  if (context_.round == Context::Round::kFirst) {
    across_threads(partials);
    return hand_in(partials, scratch_for(partials));
  }
  std::vector<StateVariable> states;
  states.reserve(partials.size());
  for (const Partial& partial : partials) states.emplace_back(b_, partial.state);
  const std::vector<Arrays> scratch = scratch_for(partials);
  if (context_.round == Context::Round::kSecond) {
    merge_splits(partials, scratch, states);
    for (size_t i = 0; i < states.size(); ++i) partials[i].state = states[i].read();
    across_threads(partials);
    return then();
  }
  const Value goes_on = b_.named(b_.variable(b_.integer(DType::kBool, 1)), "goes_on");
  const Value one = addressing_.literal(1);
  b_.for_range(addressing_.literal(0), addressing_.literal(2), one, [&](Value round) {
    b_.named(round, "merge_round");
    b_.if_then(b_.read(goes_on), [&] {
      for (size_t i = 0; i < states.size(); ++i) partials[i].state = states[i].read();
      across_threads(partials);
      b_.if_then(b_.compute(Op::kEqual, round, one), then);
      b_.if_then(b_.compute(Op::kLess, round, one), [&] {
        hand_in(partials, scratch);
        const Value is_last = arrives_last(context_, tiling_.row_tile());
        b_.write(goes_on, is_last);
        b_.if_then(is_last, [&] { merge_splits(partials, scratch, states); });
      });
    });
  });
}

}  // namespace braze::codegen
