// What the LLVM emitters for the CPU and for NVPTX share: arithmetic and control flow.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "ir/kernel.h"

namespace braze::codegen {

using IrBuilder = llvm::IRBuilder<>;
using Operands = llvm::ArrayRef<llvm::Value*>;

// A bool is an i1, and a half type the i16 of its bits.
llvm::Type* value_type(llvm::LLVMContext& context, ir::DType dtype);
// The same, but a bool is a byte.
llvm::Type* memory_type(llvm::LLVMContext& context, ir::DType dtype);

class Emitter {
 public:
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  virtual ~Emitter() = default;

 protected:
  Emitter(const ir::Kernel& source, llvm::Module& destination)
      : kernel(source), module(destination), builder(destination.getContext()) {}

  // What each device does in its own way. Like everything here they take scalars or vectors.
  virtual llvm::Value* maths(ir::Op op, Operands operands) = 0;  // see ir::is_approximate()
  virtual llvm::Value* float_extreme(ir::Op op, llvm::Value* a, llvm::Value* b) = 0;
  virtual llvm::Value* f16_to_float(llvm::Value* bits);
  virtual llvm::Value* float_to_half(llvm::Value* value, ir::DType half);
  virtual llvm::Value* quotient(llvm::Value* a, llvm::Value* b, ir::DType dtype);
  virtual llvm::Value* float_modulo(llvm::Value* a, llvm::Value* b);
  // Arithmetic that only kernels for some targets hold.
  virtual llvm::Value* device_instruction(const ir::Instruction& instruction, Operands operands);

  llvm::Value* constant(const ir::Instruction& instruction);
  // An instruction of CodeKind::kArithmetic. Its operands are all scalars or all vectors.
  llvm::Value* compute(const ir::Instruction& instruction, Operands operands);
  // What a kAtomic leaves in memory.
  llvm::Value* updated(const ir::Instruction& access, llvm::Value* old, llvm::Value* value);
  // Relaxed, on one address. Gives the old value.
  llvm::Value* atomic(const ir::Instruction& access, llvm::Value* address, llvm::Value* value);

  // A bool is a byte in memory.
  llvm::Value* from_memory(llvm::Value* value, ir::DType dtype) {
    return dtype == ir::DType::kBool ? builder.CreateIsNotNull(value) : value;
  }
  llvm::Value* to_memory(llvm::Value* value, ir::DType dtype) {
    return dtype == ir::DType::kBool ? builder.CreateZExt(value, shaped_like(value, ir::DType::kU8))
                                     : value;
  }
  llvm::Type* element_type(ir::DType dtype) { return memory_type(module.getContext(), dtype); }

  llvm::AllocaInst* stack_slot(llvm::Type* type);
  llvm::BasicBlock* new_block(const char* name);

  llvm::Value* open_for(llvm::Value* begin, llvm::Value* end, llvm::Value* step);
  void open_if(llvm::Value* condition);
  void open_loop();
  void break_if(llvm::Value* condition);
  void close_region();

  // `dtype` with as many lanes as `like` has.
  llvm::Type* shaped_like(llvm::Value* like, ir::DType dtype) {
    return like->getType()->getWithNewType(value_type(module.getContext(), dtype));
  }

  const ir::Kernel& kernel;
  llvm::Module& module;
  IrBuilder builder;

 private:
  struct Region {
    llvm::BasicBlock* top = nullptr;  // of a loop
    llvm::BasicBlock* after = nullptr;
    llvm::PHINode* counter = nullptr;
    llvm::Value* end = nullptr;
    llvm::Value* step = nullptr;
  };

  llvm::Value* convert(llvm::Value* value, ir::DType from, ir::DType to);
  llvm::Value* saturate(llvm::Value* value, ir::DType to);
  llvm::Value* on_floats(ir::Op op, Operands operands);
  llvm::Value* on_integers(const ir::Instruction& instruction, ir::DType dtype, Operands operands);

  std::vector<Region> regions_;
};

}  // namespace braze::codegen
