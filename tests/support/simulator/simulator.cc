#include "tests/support/simulator/simulator.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "absl/strings/str_format.h"
#include "ir/kernel_structure.h"
#include "ir/kernel_text.h"
#include "ir/kernel_verify.h"
#include "support/status.h"
#include "tests/support/simulator/arithmetic.h"
#include "tests/support/simulator/memory.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::Space;
using ir::Value;
using Threads = std::vector<int>;  // ascending

constexpr int kGpuWarpSize = 32;
constexpr int kMostRounds = 1 << 16;  // of a kLoop

int64_t index_value(Bits bits, DType dtype) {
  return dtype == DType::kI32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
}

// These have the same value in every block, and are set once.
bool is_fixed(Code code) { return code <= Code::kThread; }

class Machine {
 public:
  Machine(const ir::Kernel& kernel, int64_t dynamic_shared_bytes, int warp_size)
      : kernel_(kernel), regions_(kernel), warp_size_(warp_size), everyone_(kernel.threads) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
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
    const auto dynamic = std::make_shared<SharedMemory>(dynamic_shared_bytes);
    for (const ir::SharedArray& array : kernel.shared) {
      const int64_t bytes = array.elements * ir::byte_size(array.dtype);
      shared_.push_back(bytes == 0 ? dynamic : std::make_shared<SharedMemory>(bytes));
    }
  }

  absl::Status run(const SimulatedPart& part) {
    bind(part);
    try {
      for (block_ = 0; block_ < part.blocks; ++block_) {
        clock_.block_start = ++clock_.now;
        Threads threads = everyone_;
        run_region(0, static_cast<Value>(kernel_.body.size()), threads);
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
        const Bits bits = instruction.code == Code::kConstant
                              ? instruction.immediate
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
    if (warp_size_ != kGpuWarpSize && !threads.empty() && threads.size() != everyone_.size()) {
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
    const int size = ir::byte_size(access.dtype);
    const Touch whole{thread, element * size, access.width * size};
    if (access.space == Space::kShared) {
      shared_[access.target]->check(whole);
    } else {
      global_[access.target].check(whole, access.code == Code::kLoad);
    }
    return whole.byte;
  }

  [[nodiscard]] int64_t owner(const Instruction& access) const {
    return access.space == Space::kCoherent || access.code == Code::kAtomic ? -1 : block_;
  }

  Bits read(const Instruction& access, const Touch& element) {
    return access.space == Space::kShared ? shared_[access.target]->read(element, clock_)
                                          : global_[access.target].read(element, owner(access));
  }

  void write(const Instruction& access, const Touch& element, Bits bits) {
    if (access.space == Space::kShared) return shared_[access.target]->write(element, bits, clock_);
    global_[access.target].write(element, bits, owner(access));
  }

  // Calls visit(element, lane) for each element that a thread touches.
  template <class Visit>
  void for_each_element(const Instruction& access, const Threads& threads, Visit visit) {
    const Bits* mask = access.operands[1] == ir::kNoValue ? nullptr : values(access.operands[1]);
    const int size = ir::byte_size(access.dtype);
    for (const int t : threads) {
      if (mask != nullptr && mask[t] == 0) continue;
      const int64_t first = locate(access, t);
      for (int lane = 0; lane < access.width; ++lane)
        visit(Touch{t, first + lane * size, size}, lane);
    }
  }

  void run_load(Value value, const Threads& threads) {
    const Instruction& load = kernel_.body[value];
    Bits* result = values(value);
    std::fill_n(result, load.width * kernel_.threads, 0);
    const Bits valid = load.dtype == DType::kBool ? 1 : ~Bits{0};
    for_each_element(load, threads, [&](const Touch& element, int lane) {
      result[lane * kernel_.threads + element.thread] = read(load, element) & valid;
    });
  }

  void run_store(const Instruction& store, const Threads& threads) {
    const auto stored = [&](const Touch& element, int lane) {
      return values(store.operands[2 + lane])[element.thread];
    };
    for_each_element(store, threads, [&](const Touch& element, int lane) {
      write(store, element, stored(element, lane));
    });
    if (store.space == Space::kShared) return;
    for_each_element(store, threads, [&](const Touch& element, int lane) {
      if (read(store, element) != stored(element, lane)) {
        throw ThreadFault{element.thread, "another thread stores a different value there"};
      }
    });
  }

  void run_atomic(Value value, const Threads& threads) {
    const Instruction& atomic = kernel_.body[value];
    Bits* result = values(value);
    std::fill_n(result, kernel_.threads, 0);
    for_each_element(atomic, threads, [&](const Touch& element, int) {
      const Bits* operand = values(atomic.operands[2]) + element.thread;
      Bits* old = result + element.thread;
      *old = read(atomic, element);
      Bits updated = 0;
      simulate_arithmetic(atomic, atomic.dtype, {0}, {&updated, old, operand, operand});
      write(atomic, element, updated);
    });
  }

  void run_shuffle(Value value, const Threads& threads) {
    const Instruction& shuffle = kernel_.body[value];
    const auto distance = static_cast<int>(shuffle.immediate);
    const Bits* source = values(shuffle.operands[0]);
    Bits* result = values(value);
    for (size_t i = 0; i < threads.size(); i += warp_size_) {
      const int first = threads[i];
      const size_t last = i + warp_size_ - 1;
      if (first % warp_size_ != 0 || last >= threads.size() ||
          threads[last] != first + warp_size_ - 1 || distance >= warp_size_) {
        throw ThreadFault{first, "only part of the warp reaches the shuffle"};
      }
      for (int lane = 0; lane < warp_size_; ++lane) {
        int from = distance;
        if (shuffle.code == Code::kShuffleXor) from = lane ^ distance;
        if (shuffle.code == Code::kShuffleUp) from = lane >= distance ? lane - distance : lane;
        result[first + lane] = source[first + from];
      }
    }
  }

  void run_instruction(Value value, Threads& threads) {
    const Instruction& instruction = kernel_.body[value];
    const auto& operands = instruction.operands;
    switch (instruction.code) {
      case Code::kBlock:
        std::fill_n(values(value), kernel_.threads, block_);
        return;
      case Code::kLoad:
        return run_load(value, threads);
      case Code::kStore:
        return run_store(instruction, threads);
      case Code::kAtomic:
        return run_atomic(value, threads);
      case Code::kVariable:
      case Code::kRead:
        return copy(operands[0], value, threads);
      case Code::kWrite:
        return copy(operands[1], operands[0], threads);
      case Code::kFor:
        return run_for(value, threads);
      case Code::kIf: {
        Threads inside = threads;
        narrow(inside, [condition = values(operands[0])](int t) { return condition[t] != 0; });
        return run_region(value + 1, regions_.end[value], inside);
      }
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
      case Code::kFence:
        return;
      default:
        if (ir::is_shuffle(instruction.code)) return run_shuffle(value, threads);
        const Value second = operands[std::min<size_t>(1, operands.size() - 1)];
        simulate_arithmetic(
            instruction, type_of(operands[0]), threads,
            {values(value), values(operands[0]), values(second), values(operands.back())});
    }
  }

  const ir::Kernel& kernel_;
  ir::Regions regions_;
  int warp_size_;
  Threads everyone_;

  // Each value has a register for each thread, and a wide load has as many for each lane.
  std::vector<size_t> first_register_;
  std::unique_ptr<Bits[]> registers_;

  std::vector<GlobalMemory> global_;
  std::vector<std::shared_ptr<SharedMemory>> shared_;
  SharedClock clock_;

  int64_t block_ = 0;
  Value current_ = 0;
};

}  // namespace

absl::Status simulate(const ir::Kernel& kernel, absl::Span<const SimulatedPart> parts,
                      int64_t dynamic_shared_bytes, int warp_size) {
  BRAZE_RETURN_IF_ERROR(ir::verify(kernel));
  const auto is_bound = [&](const SimulatedPart& part) {
    return part.arguments.size() == kernel.arguments.size();
  };
  if (std::ssize(parts) > std::max(kernel.batch, 1) || !std::ranges::all_of(parts, is_bound)) {
    return absl::InternalError(
        absl::StrFormat("kernel %s: the number of parts or arguments is wrong", kernel.name));
  }
  Machine machine(kernel, dynamic_shared_bytes, warp_size);
  for (const SimulatedPart& part : parts) BRAZE_RETURN_IF_ERROR(machine.run(part));
  return absl::OkStatus();
}

}  // namespace braze::test
