// The simulator's arithmetic: one instruction, for many threads at a time.
#pragma once

#include <string>

#include "absl/types/span.h"
#include "ir/kernel.h"

namespace braze::test {

// Thrown within the simulator, which turns it into a status that says where it happened.
struct ThreadFault {
  int thread;
  std::string message;
};

// Arrays by thread. Operands that the instruction lacks repeat its last.
struct Registers {
  ir::Bits* result;
  const ir::Bits* a;
  const ir::Bits* b;
  const ir::Bits* c;
};

// An instruction of CodeKind::kArithmetic, or the update of a kAtomic.
void simulate_arithmetic(const ir::Instruction& instruction, ir::DType operand_type,
                         absl::Span<const int> threads, const Registers& registers);

}  // namespace braze::test
