#include "tests/support/simulator/simulator.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "ir/kernel_structure.h"
#include "ir/kernel_verify.h"
#include "ir/matrix.h"
#include "ir/text/kernel_text.h"
#include "support/status.h"
#include "tests/support/simulator/arithmetic.h"
#include "tests/support/simulator/memory.h"
#include "tests/support/simulator/roles.h"
#include "tests/support/simulator/tensor_cores.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::Space;
using ir::Value;
using Threads = std::vector<int>;  // ascending

constexpr int kMostRounds = 1 << 16;  // of a kLoop

int64_t index_value(Bits bits, DType dtype) {
  return dtype == DType::kI32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
}

// These have the same value in every block of a part, and are set once.
bool is_fixed(Code code) { return ir::is_leaf(code) && code != Code::kBlock; }

Bits flush_subnormal(Bits f32) { return (f32 & 0x7f800000) == 0 ? f32 & 0x80000000 : f32; }

class Machine {
 public:
  Machine(const ir::Kernel& kernel, absl::Span<const SimulatedPart> parts, const ir::Target& target,
          int64_t dynamic_shared_bytes)
      : kernel_(kernel),
        regions_(kernel),
        target_(target),
        everyone_(kernel.threads),
        dynamic_(std::make_shared<SharedMemory>(dynamic_shared_bytes)),
        cores_(kernel, *dynamic_, clock_, [this](Value value) { return values(value); }),
        roles_(clock_) {
    if (target.is_simt()) clock_.warp_size = target.warp_size;
    std::iota(everyone_.begin(), everyone_.end(), 0);
    int64_t blocks = 0;
    for (const SimulatedPart& part : parts)
      first_blocks_.push_back(std::exchange(blocks, blocks + part.blocks));
    first_blocks_.resize(std::max(kernel.batch, 1), std::numeric_limits<int32_t>::max());
    size_t count = 0;
    for (const Instruction& instruction : kernel.body) {
      if (instruction.code == Code::kLane) {
        first_register_.push_back(first_register_[instruction.operands[0]] +
                                  instruction.immediate * kernel.threads);
        continue;
      }
      first_register_.push_back(count);
      if (ir::has_result(instruction.code)) count += size_t{instruction.width} * kernel.threads;
    }
    registers_ = std::make_unique_for_overwrite<Bits[]>(count);
    for (const ir::SharedArray& array : kernel.shared) {
      const int64_t bytes = array.elements * ir::byte_size(array.dtype);
      shared_.push_back(bytes == 0 ? dynamic_ : std::make_shared<SharedMemory>(bytes));
    }
  }

  absl::Status run(const SimulatedPart& part, int number) {
    part_ = number;
    bind(part);
    try {
      for (block_ = 0; block_ < part.blocks; ++block_) {
        clock_.block_start = ++clock_.now;
        Threads threads = everyone_;
        run_region(0, static_cast<Value>(kernel_.body.size()), threads);
        roles_.run();
        cores_.end_block();
      }
    } catch (const ThreadFault& fault) {
      return absl::InternalError(absl::StrFormat(
          "kernel %s, instruction %d `%s`, block %d of %d, thread %d: %s", kernel_.name, current_,
          ir::to_string(kernel_, current_), block_, part.blocks, fault.thread, fault.message));
    }
    return absl::OkStatus();
  }

 private:
  Bits* values(Value value) { return &registers_[first_register_[value]]; }
  [[nodiscard]] DType type_of(Value value) const { return kernel_.body[value].dtype; }

  void bind(const SimulatedPart& part) {
    global_ = std::vector<GlobalMemory>(part.arguments.begin(), part.arguments.end());
    for (Value value = 0; value < std::ssize(kernel_.body); ++value) {
      const Instruction& instruction = kernel_.body[value];
      if (instruction.code == Code::kThread) {
        std::ranges::copy(everyone_, values(value));
      } else if (is_fixed(instruction.code)) {
        const Bits bits = instruction.code == Code::kConstant ? instruction.immediate
                          : instruction.code == Code::kPart
                              ? part_
                              : part.arguments[instruction.target].bits;
        const int unused = 64 - 8 * ir::byte_size(instruction.dtype);
        std::fill_n(values(value), kernel_.threads, bits << unused >> unused);
      }
    }
  }

  // Drops the threads for which `stays` is false.
  template <class Predicate>
  void narrow(Threads& threads, Predicate stays) const {
    std::erase_if(threads, [&](int thread) { return !stays(thread); });
    if (!target_.is_simt() && !threads.empty() && threads.size() != everyone_.size()) {
      throw ThreadFault{threads[0], "the lanes of a CPU kernel part ways"};
    }
  }

  // Leaves in `threads` those that did not break out.
  void run_region(Value begin, Value end, Threads& threads) {
    for (Value value = begin; value < end && !threads.empty(); ++value) {
      const Code code = kernel_.body[value].code;
      if (is_fixed(code) || code == Code::kLane) continue;
      current_ = value;
      run_instruction(value, threads);
      if (ir::opens_region(code)) value = regions_.end[value];
    }
  }

  void run_for(Value value, Threads threads) {
    const Instruction& loop = kernel_.body[value];
    Bits* counter = values(value);
    const Bits* end = values(loop.operands[1]);
    const Bits* step = values(loop.operands[2]);
    const Instruction increment{.code = Code::kCompute, .dtype = loop.dtype, .no_wrap = true};
    copy(loop.operands[0], value, threads);
    while (true) {
      narrow(threads, [&](int t) {
        return index_value(counter[t], loop.dtype) < index_value(end[t], loop.dtype);
      });
      if (threads.empty()) return;
      if (index_value(step[threads[0]], loop.dtype) <= 0) {
        throw ThreadFault{threads[0], "the step is not positive"};
      }
      run_region(value + 1, regions_.end[value], threads);
      current_ = value;
      simulate_arithmetic(increment, loop.dtype, threads, {counter, counter, step, step});
    }
  }

  void run_loop(Value value, Threads threads) {
    for (int round = 0; !threads.empty(); ++round) {
      current_ = value;
      if (round == kMostRounds) throw ThreadFault{threads[0], "the loop never ends"};
      run_region(value + 1, regions_.end[value], threads);
    }
  }

  void copy(Value from, Value to, const Threads& threads) {
    const Bits* source = values(from);
    Bits* destination = values(to);
    for (const int t : threads) destination[t] = source[t];
  }

  // The first byte of a thread's access, once it is known to be sound.
  int64_t locate(const Instruction& access, int thread) {
    const DType index_type = type_of(access.operands[0]);
    const int64_t index = index_value(values(access.operands[0])[thread], index_type);
    if (access.multiple != 1 && index % access.multiple != 0) {
      throw ThreadFault{thread, absl::StrFormat("index %d is not of the stated multiple", index)};
    }
    const int64_t element = index + access.immediate;
    if (index_value(element, index_type) != element || std::abs(element) > ir::kMaxElements) {
      throw ThreadFault{thread, absl::StrFormat("element %d overflows", element)};
    }
    const Touch whole{thread, element * ir::byte_size(kernel_.element_type(access)),
                      access.width * ir::byte_size(access.dtype)};
    if (access.space == Space::kShared) {
      shared_[access.target]->check(whole);
    } else {
      global_[access.target].check(whole,
                                   access.code == Code::kLoad || access.code == Code::kCopyAsync);
    }
    return whole.byte;
  }

  [[nodiscard]] int64_t owner(const Instruction& access) const {
    return access.space == Space::kCoherent || access.code == Code::kAtomic ||
                   access.code == Code::kCompareSwap
               ? -1
               : block_;
  }

  Bits read(const Instruction& access, const Touch& element) {
    return access.space == Space::kShared ? shared_[access.target]->read(element, clock_)
                                          : global_[access.target].read(element, owner(access));
  }

  void write(const Instruction& access, const Touch& element, Bits bits) {
    if (access.space == Space::kShared) return shared_[access.target]->write(element, bits, clock_);
    global_[access.target].write(element, bits, owner(access));
  }

  // Calls visit(element, lane, shift) for each of the buffer's elements that a thread touches. In a
  // legalised kernel a lane may be a word of several, and `shift` is then the element's first bit.
  template <class Visit>
  void for_each_element(const Instruction& access, const Threads& threads, Visit visit) {
    const Bits* mask = access.operands[1] == ir::kNoValue ? nullptr : values(access.operands[1]);
    const int size = ir::byte_size(kernel_.element_type(access));
    const int lane_size = ir::byte_size(access.dtype);
    for (const int t : threads) {
      if (mask != nullptr && mask[t] == 0) continue;
      const int64_t first = locate(access, t);
      for (int lane = 0; lane < access.width; ++lane) {
        for (int byte = 0; byte < lane_size; byte += size)
          visit(Touch{t, first + lane * lane_size + byte, size}, lane, 8 * byte);
      }
    }
  }

  void run_load(Value value, const Threads& threads) {
    const Instruction& load = kernel_.body[value];
    Bits* result = values(value);
    std::fill_n(result, load.width * kernel_.threads, 0);
    const Bits valid = load.dtype == DType::kBool ? 1 : ~Bits{0};
    for_each_element(load, threads, [&](const Touch& element, int lane, int shift) {
      result[lane * kernel_.threads + element.thread] |= (read(load, element) & valid) << shift;
    });
  }

  void run_copy(const Instruction& copy, const Threads& threads) {
    std::vector<std::array<Bits, 4>> words(kernel_.threads);
    for_each_element(copy, threads, [&](const Touch& element, int lane, int shift) {
      words[element.thread][lane] |= read(copy, element) << shift;
    });
    for (const int t : threads)
      cores_.start_copy(t, index_value(values(copy.operands[2])[t], DType::kI32), words[t]);
  }

  int64_t uniform(Value value, const Threads& threads) {
    const Bits* all = values(value);
    if (std::ranges::any_of(threads, [&](int t) { return all[t] != all[threads[0]]; }))
      throw ThreadFault{threads[0], "the threads name different barriers"};
    return index_value(all[threads[0]], DType::kI32);
  }

  void run_tile_copy(const Instruction& copy, const Threads& threads) {
    using ir::TileCopy;
    if (threads.size() != 1) throw ThreadFault{threads[0], "several threads copy the tile"};
    const auto operand = [&](int number) { return uniform(copy.operands[number], threads); };
    const int size = ir::byte_size(copy.dtype);
    const int row_bytes = ir::kPanelChunks * ir::kChunkBytes;
    if (operand(TileCopy::kChunk) * ir::kChunkBytes % ir::kTileAlignment != 0)
      throw ThreadFault{threads[0], "the panel is misaligned"};
    const int64_t first = operand(TileCopy::kStart) * ir::kChunkBytes;
    global_[copy.target].check({threads[0], first, ir::kChunkBytes}, true);
    for (int64_t byte = 0; byte < operand(TileCopy::kPanelRows) * row_bytes; byte += size) {
      const int64_t row = operand(TileCopy::kRow) + byte / row_bytes;
      const int64_t column = operand(TileCopy::kColumn) + byte % row_bytes / size;
      Bits bits = 0;
      if (row < operand(TileCopy::kRows) && column < operand(TileCopy::kColumns)) {
        const Touch from{threads[0],
                         first + row * operand(TileCopy::kPitch) * ir::kChunkBytes + column * size,
                         size};
        global_[copy.target].check(from, false);
        bits = read(copy, from);
      }
      const Touch to{threads[0],
                     operand(TileCopy::kChunk) * ir::kChunkBytes +
                         (byte ^ byte / row_bytes % 8 * ir::kChunkBytes),
                     size};
      dynamic_->check(to);
      dynamic_->write(to, bits, clock_);
    }
    roles_.land(operand(TileCopy::kBarrier), operand(TileCopy::kPanelRows) * row_bytes);
  }

  void start_role(Value value, Threads& threads) {
    const Bits* condition = values(kernel_.body[value].operands[0]);
    Threads own = threads;
    narrow(own, [condition](int t) { return condition[t] != 0; });
    narrow(threads, [condition](int t) { return condition[t] == 0; });
    roles_.add([this, value, own]() mutable { run_region(value + 1, regions_.end[value], own); });
  }

  void run_store(const Instruction& store, const Threads& threads) {
    const auto stored = [&](const Touch& element, int lane, int shift) {
      return values(store.operands[2 + lane])[element.thread] >> shift &
             ~Bits{0} >> (64 - 8 * element.size);
    };
    for_each_element(store, threads, [&](const Touch& element, int lane, int shift) {
      write(store, element, stored(element, lane, shift));
    });
    if (store.space == Space::kShared) return;
    for_each_element(store, threads, [&](const Touch& element, int lane, int shift) {
      if (read(store, element) != stored(element, lane, shift)) {
        throw ThreadFault{element.thread, "another thread stores a different value there"};
      }
    });
  }

  [[nodiscard]] Bits updated(const Instruction& atomic, Bits old, Bits first, Bits last) const {
    if (atomic.code == Code::kCompareSwap) return old == first ? last : old;
    const bool flushes = kernel_.is_legalised && target_.instructions.atomic_add_flushes &&
                         atomic.dtype == DType::kF32 && atomic.space != Space::kShared;
    const auto seen = [flushes](Bits bits) { return flushes ? flush_subnormal(bits) : bits; };
    const std::array operands = {seen(old), seen(first)};
    Bits result = 0;
    simulate_arithmetic(atomic, atomic.dtype, {0},
                        {&result, &operands.front(), &operands.back(), &operands.back()});
    return seen(result);
  }

  void run_atomic(Value value, const Threads& threads) {
    const Instruction& atomic = kernel_.body[value];
    Bits* result = values(value);
    std::fill_n(result, kernel_.threads, 0);
    for_each_element(atomic, threads, [&](const Touch& element, int, int) {
      const Bits operand = values(atomic.operands[2])[element.thread];
      const Bits last = values(atomic.operands.back())[element.thread];
      Bits& old = result[element.thread];
      if (atomic.space == Space::kShared) {
        old = shared_[atomic.target]->update_atomically(
            element, [&](Bits before) { return updated(atomic, before, operand, last); }, clock_);
        return;
      }
      old = read(atomic, element);
      write(atomic, element, updated(atomic, old, operand, last));
    });
  }

  // Calls visit(first thread) for each warp, of which all threads have to be present.
  template <class Visit>
  void for_each_warp(const Threads& threads, Visit visit) const {
    const int size = target_.warp_size;
    for (size_t i = 0; i < threads.size(); i += size) {
      const int first = threads[i];
      const size_t last = i + size - 1;
      if (first % size != 0 || last >= threads.size() || threads[last] != first + size - 1) {
        throw ThreadFault{first, "only part of the warp gets here"};
      }
      visit(first);
    }
  }

  void run_shuffle(Value value, const Threads& threads) {
    const Instruction& shuffle = kernel_.body[value];
    const auto distance = static_cast<int>(shuffle.immediate);
    const Bits* source = values(shuffle.operands[0]);
    Bits* result = values(value);
    if (distance >= target_.warp_size) throw ThreadFault{threads[0], "the shuffle leaves the warp"};
    for_each_warp(threads, [&](int first) {
      for (int lane = 0; lane < target_.warp_size; ++lane) {
        int from = distance;
        if (shuffle.code == Code::kShuffleXor) from = lane ^ distance;
        if (shuffle.code == Code::kShuffleUp) from = lane >= distance ? lane - distance : lane;
        result[first + lane] = source[first + from];
      }
    });
  }

  void run_match(Value value, const Threads& threads) {
    const Instruction& match = kernel_.body[value];
    const auto bit = [source = values(match.operands[0]), &match](int t) {
      return source[t] >> match.immediate & 1;
    };
    for_each_warp(threads, [&](int first) {
      uint32_t ones = 0;
      for (int lane = 0; lane < kGpuWarpSize; ++lane) ones |= bit(first + lane) << lane;
      for (int t = first; t < first + kGpuWarpSize; ++t)
        values(value)[t] = bit(t) != 0 ? ones : ~ones;
    });
  }

  void run_instruction(Value value, Threads& threads) {
    const Instruction& instruction = kernel_.body[value];
    const auto& operands = instruction.operands;
    switch (instruction.code) {
      case Code::kBlock:
        std::fill_n(values(value), kernel_.threads,
                    block_ + (counts_from_launch_ ? first_blocks_[part_] : 0));
        return;
      case Code::kFirstBlock:
        for (const int t : threads) values(value)[t] = first_blocks_.at(values(operands[0])[t]);
        return;
      case Code::kSelectPart:
        if (std::cmp_not_equal(values(operands[0])[threads[0]], part_))
          throw ThreadFault{threads[0], "the block chooses another block's part"};
        return;
      case Code::kLoad:
        return run_load(value, threads);
      case Code::kStore:
        return run_store(instruction, threads);
      case Code::kAtomic:
      case Code::kCompareSwap:
        return run_atomic(value, threads);
      case Code::kVariable:
      case Code::kRead:
        cores_.check_is_awaited(operands[0]);
        return copy(operands[0], value, threads);
      case Code::kCopyAsync:
        return run_copy(instruction, threads);
      case Code::kWrite:
        cores_.check_is_awaited(operands[0]);
        return copy(operands[1], operands[0], threads);
      case Code::kFor:
        return run_for(value, threads);
      case Code::kIf: {
        Threads inside = threads;
        narrow(inside, [condition = values(operands[0])](int t) { return condition[t] != 0; });
        return run_region(value + 1, regions_.end[value], inside);
      }
      case Code::kRole:
        return start_role(value, threads);
      case Code::kCopyTile:
        return run_tile_copy(instruction, threads);
      case Code::kInitBarrier:
        dynamic_->check({threads[0], uniform(operands[0], threads) * ir::kChunkBytes, 8});
        return roles_.init(uniform(operands[0], threads), instruction.immediate);
      case Code::kArrive:
        return roles_.arrive(uniform(operands[0], threads), std::ssize(threads),
                             uniform(operands[1], threads));
      case Code::kAwaitBarrier:
        return roles_.await(uniform(operands[0], threads), uniform(operands[1], threads));
      case Code::kLoop:
        return run_loop(value, threads);
      case Code::kBreakIf:
        return narrow(threads,
                      [condition = values(operands[0])](int t) { return condition[t] == 0; });
      case Code::kBarrier:
        if (threads.size() != everyone_.size()) {
          throw ThreadFault{threads[0], "only part of the block reaches the barrier"};
        }
        ++clock_.now;
        return;
      case Code::kWarpBarrier:
        return for_each_warp(threads,
                             [this](int first) { ++clock_.of_warp[first / clock_.warp_size]; });
      case Code::kFence:
      case Code::kFenceShared:
        return;
      case Code::kShuffleXor:
      case Code::kShuffleUp:
      case Code::kShuffleFrom:
        return run_shuffle(value, threads);
      case Code::kMatchBit:
        return run_match(value, threads);
      default:
        if (kind(instruction.code) == ir::CodeKind::kMatrix) {
          if (clock_.role == 0 ? threads.size() != everyone_.size()
                               : threads.back() + 1 != std::ssize(threads))
            throw ThreadFault{threads[0], "only part of the block or of its first role gets here"};
          return cores_.run(value, static_cast<int>(threads.size()));
        }
        if (!ir::is_arithmetic(instruction.code))
          throw ThreadFault{threads[0], "the simulator lacks the instruction"};
        const Value second = operands[std::min<size_t>(1, operands.size() - 1)];
        simulate_arithmetic(
            instruction, type_of(operands[0]), threads,
            {values(value), values(operands[0]), values(second), values(operands.back())});
    }
  }

  const ir::Kernel& kernel_;
  ir::Regions regions_;
  const ir::Target& target_;
  bool counts_from_launch_ = kernel_.has(Code::kSelectPart);
  Threads everyone_;

  // Each value has a register for each thread, and a wide load has as many for each lane.
  std::vector<size_t> first_register_;
  std::unique_ptr<Bits[]> registers_;

  std::vector<GlobalMemory> global_;
  std::vector<std::shared_ptr<SharedMemory>> shared_;
  SharedClock clock_;
  std::shared_ptr<SharedMemory> dynamic_;
  TensorCores cores_;
  Roles roles_;

  std::vector<int64_t> first_blocks_;  // by part
  int part_ = 0;
  int64_t block_ = 0;  // within its part
  Value current_ = 0;
};

// What a target with fewer capabilities than CUDA's would refuse.
absl::Status check_allowed(const ir::Kernel& kernel, const ir::Target& target,
                           int64_t dynamic_bytes) {
  if (target.blocks_cooperate) return absl::OkStatus();
  if (kernel.threads > target.max_threads_per_block)
    return absl::InternalError("the block is too large");
  if (kernel.static_shared_bytes() + dynamic_bytes > ir::kLeastOpenClLocalBytes)
    return absl::InternalError("there is too little shared memory");
  for (const Instruction& instruction : kernel.body) {
    if (instruction.code == Code::kFence) return absl::InternalError("blocks cooperate");
    if ((ir::is_exchange(instruction.code) && !target.instructions.shuffles) ||
        (instruction.code == Code::kMatchBit && !target.instructions.votes))
      return absl::InternalError("the target has no such exchange");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status simulate(const ir::Kernel& kernel, absl::Span<const SimulatedPart> parts,
                      const ir::Target& target, int64_t dynamic_shared_bytes) {
  BRAZE_RETURN_IF_ERROR(ir::verify(kernel));
  if (const absl::Status allowed = check_allowed(kernel, target, dynamic_shared_bytes);
      !allowed.ok())
    return absl::InternalError(absl::StrFormat("kernel %s: %s", kernel.name, allowed.message()));
  const auto is_bound = [&](const SimulatedPart& part) {
    return part.arguments.size() == kernel.arguments.size();
  };
  if (std::ssize(parts) > std::max(kernel.batch, 1) || !std::ranges::all_of(parts, is_bound)) {
    return absl::InternalError(
        absl::StrFormat("kernel %s: the number of parts or arguments is wrong", kernel.name));
  }
  Machine machine(kernel, parts, target, dynamic_shared_bytes);
  for (int part = 0; part < std::ssize(parts); ++part)
    BRAZE_RETURN_IF_ERROR(machine.run(parts[part], part));
  return absl::OkStatus();
}

}  // namespace braze::test
