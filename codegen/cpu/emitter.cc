#include "codegen/cpu/emitter.h"

#include <vector>

#include "codegen/cpu/imports.h"
#include "codegen/cpu/maths.h"
#include "codegen/cpu/memory.h"
#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::DType;
using ir::Instruction;
using llvm::Value;

class CpuEmitter final : CpuMemory {
 public:
  CpuEmitter(const ir::Kernel& source, CpuLevel cpu_level, llvm::Module& destination)
      : CpuMemory(source, cpu_level, destination) {}

  void emit_function() {
    llvm::Type* i64 = builder.getInt64Ty();
    auto* function = llvm::Function::Create(
        llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy(), i64, i64}, false),
        llvm::Function::ExternalLinkage, kCpuEntryName, module);
    function->setDoesNotThrow();
    function->addFnAttr("prefer-vector-width", "512");
    function->addFnAttr("probe-stack", "inline-asm");
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
    load_arguments(function->getArg(0));
    block_ = open_for(builder.CreateTrunc(function->getArg(1), builder.getInt32Ty()),
                      builder.CreateTrunc(function->getArg(2), builder.getInt32Ty()),
                      builder.getInt32(1));
    for (ir::Value value = 0; value < std::ssize(kernel.body); ++value) emit(value);
    close_region();
    builder.CreateRetVoid();
  }

 private:
  Value* maths(ir::Op op, Operands operands) override {
    return cpu_maths(builder, level, op, operands);
  }

  Value* float_extreme(ir::Op op, Value* a, Value* b) override {
    return cpu_extreme(builder, op, a, b);
  }

  Value* f16_to_float(Value* bits) override {
    return level == CpuLevel::kSse2 ? software_f16_to_float(builder, bits)
                                    : Emitter::f16_to_float(bits);
  }

  Value* float_to_half(Value* value, DType half) override {
    return level == CpuLevel::kSse2 && half == DType::kF16 ? software_float_to_f16(builder, value)
                                                           : Emitter::float_to_half(value, half);
  }

  // Vectors have no integer division, but f64 gives that of 32-bit integers exactly.
  Value* quotient(Value* a, Value* b, DType dtype) override {
    if (!a->getType()->isVectorTy() || llvm::isa<llvm::Constant>(b) || ir::byte_size(dtype) == 8) {
      return Emitter::quotient(a, b, dtype);
    }
    llvm::Type* doubles = shaped_like(a, DType::kF64);
    const bool is_signed = ir::is_signed_integer(dtype);
    const auto widen = is_signed ? llvm::Instruction::SIToFP : llvm::Instruction::UIToFP;
    Value* dividend = builder.CreateCast(widen, a, doubles);
    Value* exact = builder.CreateFDiv(dividend, builder.CreateCast(widen, b, doubles));
    return is_signed ? builder.CreateFPToSI(exact, a->getType())
                     : builder.CreateFPToUI(exact, a->getType());
  }

  Value* shuffle(const Instruction& instruction) {
    const ir::Value source = instruction.operands[0];
    const auto distance = static_cast<int>(instruction.immediate);
    if (lanes[source].uniform()) return first_lane(source);
    if (instruction.code == Code::kShuffleFrom) {
      return builder.CreateExtractElement(vector(source), distance);
    }
    std::vector<int> sources(kernel.threads);
    for (int lane = 0; lane < kernel.threads; ++lane) {
      const int below = lane >= distance ? lane - distance : lane;
      sources[lane] = instruction.code == Code::kShuffleXor ? lane ^ distance : below;
    }
    return builder.CreateShuffleVector(vector(source), sources);
  }

  Value* arithmetic(ir::Value value) {
    const Instruction& instruction = kernel.body[value];
    const bool strided = lanes[value].stride.has_value();
    llvm::SmallVector<Value*, 3> operands;
    for (const ir::Value operand : instruction.operands) {
      operands.push_back(strided ? first_lane(operand) : vector(operand));
    }
    return compute(instruction, operands);
  }

  void write(ir::Value variable, ir::Value value) {
    builder.CreateStore(lanes[variable].uniform() ? first_lane(value) : vector(value),
                        variables_[variable]);
  }

  // For a loop that waits for another block.
  void wait_a_turn() {
    llvm::Type* i32 = builder.getInt32Ty();
    builder.CreateStore(builder.CreateCall(module.getOrInsertFunction(kWait, i32, i32),
                                           builder.CreateLoad(i32, turns_)),
                        turns_);
  }

  // A value is defined by its first lane if its stride is known, and otherwise by its vector.
  void emit(ir::Value value) {
    const Instruction& instruction = kernel.body[value];
    const auto& operands = instruction.operands;
    switch (instruction.code) {
      case Code::kLoad:
        return define_load(value);
      case Code::kStore:
        return store(value);
      case Code::kVariable: {
        llvm::Type* type = value_type(module.getContext(), instruction.dtype);
        variables_[value] = stack_slot(lanes[value].uniform() ? type : vector_of(type));
        return write(value, operands[0]);
      }
      case Code::kWrite:
        return write(operands[0], operands[1]);
      case Code::kIf:
        return open_if(first_lane(operands[0]));
      case Code::kLoop:
        turns_ = stack_slot(builder.getInt32Ty());
        builder.CreateStore(builder.getInt32(0), turns_);
        return open_loop();
      case Code::kBreakIf:
        break_if(first_lane(operands[0]));
        return instruction.immediate == 0 ? wait_a_turn() : void();
      case Code::kEnd:
        return close_region();
      case Code::kFence:
        builder.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
        return;
      case Code::kConstant:
        return define(value, constant(instruction));
      case Code::kArgument:
        return define(value, arguments[instruction.target]);
      case Code::kThread:
        return define(value, builder.getInt32(0));
      case Code::kBlock:
        return define(value, block_);
      case Code::kAtomic:
        return define(value, atomics(instruction));
      case Code::kRead: {
        llvm::AllocaInst* slot = variables_[operands[0]];
        return define(value, builder.CreateLoad(slot->getAllocatedType(), slot));
      }
      case Code::kFor:
        return define(value, open_for(first_lane(operands[0]), first_lane(operands[1]),
                                      first_lane(operands[2])));
      case Code::kShuffleXor:
      case Code::kShuffleUp:
      case Code::kShuffleFrom:
        return define(value, shuffle(instruction));
      case Code::kCompute:
      case Code::kFma:
      case Code::kMulHigh:
      case Code::kQuotient:
      case Code::kModulo:
      case Code::kPopCount:
        return define(value, arithmetic(value));
      case Code::kPart:
      case Code::kRoughExp2:
      case Code::kRoughReciprocal:
      case Code::kLane:
      case Code::kBarrier:
      case Code::kWarpBarrier:
      case Code::kMatchBit:
      case Code::kFirstBlock:
      case Code::kSelectPart:
      case Code::kCompareSwap:
      case Code::kExtremeNumber:
      case Code::kPackHalves:
      case Code::kFmaPairs:
      case Code::kPickBytes:
      case Code::kCopyAsync:
      case Code::kCommitCopies:
      case Code::kAwaitCopies:
      case Code::kLoadMatrices:
      case Code::kMultiply:
      case Code::kMultiplyAsync:
      case Code::kFenceShared:
      case Code::kFenceProducts:
      case Code::kCommitProducts:
      case Code::kAwaitProducts:
      case Code::kRole:
      case Code::kInitBarrier:
      case Code::kArrive:
      case Code::kAwaitBarrier:
      case Code::kCopyTile:
        support::unreachable();  // only a GPU has these
    }
  }

  llvm::DenseMap<ir::Value, llvm::AllocaInst*> variables_;
  Value* block_ = nullptr;
  llvm::AllocaInst* turns_ = nullptr;  // of the latest loop that waits
};

}  // namespace

void emit_for_cpu(const ir::Kernel& kernel, CpuLevel level, llvm::Module& module) {
  CpuEmitter(kernel, level, module).emit_function();
}

}  // namespace braze::codegen
