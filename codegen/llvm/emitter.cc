#include "codegen/llvm/emitter.h"

#include <cmath>

#include "ir/kernel_structure.h"

namespace braze::codegen {

using ir::Code;
using ir::DType;
using ir::Op;
using llvm::ConstantFP;
using llvm::ConstantInt;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

llvm::Type* value_type(llvm::LLVMContext& context, DType dtype) {
  return dtype == DType::kBool ? llvm::Type::getInt1Ty(context) : memory_type(context, dtype);
}

llvm::Type* memory_type(llvm::LLVMContext& context, DType dtype) {
  if (dtype == DType::kF32) return llvm::Type::getFloatTy(context);
  if (dtype == DType::kF64) return llvm::Type::getDoubleTy(context);
  return llvm::Type::getIntNTy(context, 8 * ir::byte_size(dtype));
}

Value* Emitter::constant(const ir::Instruction& instruction) {
  llvm::Type* type = value_type(module.getContext(), instruction.dtype);
  return builder.CreateBitCast(builder.getIntN(type->getScalarSizeInBits(), instruction.immediate),
                               type);
}

Value* Emitter::f16_to_float(Value* bits) {
  Value* half = builder.CreateBitCast(bits, bits->getType()->getWithNewType(builder.getHalfTy()));
  return builder.CreateFPExt(half, shaped_like(bits, DType::kF32));
}

Value* Emitter::float_to_half(Value* value, DType half) {
  llvm::Type* result = shaped_like(value, half);
  if (half == DType::kF16) {
    return builder.CreateBitCast(
        builder.CreateFPTrunc(value, result->getWithNewType(builder.getHalfTy())), result);
  }
  llvm::Type* words = shaped_like(value, DType::kU32);
  Value* bits = builder.CreateBitCast(value, words);
  Value* odd = builder.CreateAnd(builder.CreateLShr(bits, 16), 1);
  Value* nearest = builder.CreateAdd(builder.CreateAdd(bits, ConstantInt::get(words, 0x7fff)), odd);
  nearest = builder.CreateSelect(builder.CreateFCmpUNO(value, value),
                                 ConstantInt::get(words, 0x7fc00000), nearest);
  return builder.CreateTrunc(builder.CreateLShr(nearest, 16), result);
}

Value* Emitter::quotient(Value* a, Value* b, DType dtype) {
  return ir::is_signed_integer(dtype) ? builder.CreateSDiv(a, b) : builder.CreateUDiv(a, b);
}

Value* Emitter::device_instruction(const ir::Instruction& /*instruction*/, Operands /*operands*/) {
  support::unreachable();
}

Value* Emitter::float_modulo(Value* a, Value* b) { return builder.CreateFRem(a, b); }

// LLVM's own saturating conversion takes a vector apart.
Value* Emitter::saturate(Value* value, DType to) {
  llvm::Type* floats = value->getType();
  llvm::Type* result = shaped_like(value, to);
  const bool is_signed = ir::is_signed_integer(to);
  const double limit = std::ldexp(1.0, 8 * ir::byte_size(to) - (is_signed ? 1 : 0));
  Value* least = ConstantFP::get(floats, is_signed ? -limit : 0.0);
  Value* inside = builder.CreateSelect(builder.CreateFCmpOGT(value, least), value, least);
  Value* whole =
      is_signed ? builder.CreateFPToSI(inside, result) : builder.CreateFPToUI(inside, result);
  whole = builder.CreateSelect(builder.CreateFCmpOGE(value, ConstantFP::get(floats, limit)),
                               ConstantInt::get(result, ir::highest(to)), whole);
  if (!is_signed) return whole;
  return builder.CreateSelect(builder.CreateFCmpUNO(value, value), ConstantInt::get(result, 0),
                              whole);
}

Value* Emitter::convert(Value* value, DType from, DType to) {
  llvm::Type* result = shaped_like(value, to);
  if (from == DType::kF16) return f16_to_float(value);
  if (from == DType::kBF16) {
    Value* word = builder.CreateZExt(value, shaped_like(value, DType::kU32));
    return builder.CreateBitCast(builder.CreateShl(word, 16), result);
  }
  if (ir::is_half(to)) return float_to_half(value, to);
  if (to == DType::kBool) {
    return ir::is_float(from) ? builder.CreateFCmpUNE(value, ConstantFP::get(value->getType(), 0.0))
                              : builder.CreateIsNotNull(value);
  }
  if (ir::is_float(from)) {
    return ir::is_float(to) ? builder.CreateFPCast(value, result) : saturate(value, to);
  }
  const bool is_signed = ir::is_signed_integer(from);
  if (!ir::is_float(to)) return builder.CreateIntCast(value, result, is_signed);
  return is_signed ? builder.CreateSIToFP(value, result) : builder.CreateUIToFP(value, result);
}

Value* Emitter::on_floats(Op op, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  switch (ir::as_elementwise(op)) {
    case ir::ElementwiseOp::kNegate:
      return builder.CreateFNeg(a);
    case ir::ElementwiseOp::kAbs:
      return builder.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case ir::ElementwiseOp::kFloor:
      return builder.CreateUnaryIntrinsic(intrinsic::floor, a);
    case ir::ElementwiseOp::kCeil:
      return builder.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case ir::ElementwiseOp::kTrunc:
      return builder.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case ir::ElementwiseOp::kRound:
      return builder.CreateUnaryIntrinsic(intrinsic::rint, a);
    case ir::ElementwiseOp::kSqrt:
      return builder.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case ir::ElementwiseOp::kAdd:
      return builder.CreateFAdd(a, b);
    case ir::ElementwiseOp::kSubtract:
      return builder.CreateFSub(a, b);
    case ir::ElementwiseOp::kMultiply:
      return builder.CreateFMul(a, b);
    case ir::ElementwiseOp::kDivide:
      return builder.CreateFDiv(a, b);
    case ir::ElementwiseOp::kMaximum:
    case ir::ElementwiseOp::kMinimum:
      return float_extreme(op, a, b);
    case ir::ElementwiseOp::kCopySign:
      return builder.CreateCopySign(a, b);
    case ir::ElementwiseOp::kEqual:
      return builder.CreateFCmpOEQ(a, b);
    case ir::ElementwiseOp::kNotEqual:
      return builder.CreateFCmpUNE(a, b);
    case ir::ElementwiseOp::kLess:
      return builder.CreateFCmpOLT(a, b);
    case ir::ElementwiseOp::kLessEqual:
      return builder.CreateFCmpOLE(a, b);
    case ir::ElementwiseOp::kMaths:
      return maths(op, operands);
    case ir::ElementwiseOp::kCast:
    case ir::ElementwiseOp::kBitcast:
    case ir::ElementwiseOp::kSelect:
    case ir::ElementwiseOp::kSign:
    case ir::ElementwiseOp::kFloorDivide:
    case ir::ElementwiseOp::kRemainder:
    case ir::ElementwiseOp::kNot:
    case ir::ElementwiseOp::kAnd:
    case ir::ElementwiseOp::kOr:
    case ir::ElementwiseOp::kXor:
    case ir::ElementwiseOp::kShiftLeft:
    case ir::ElementwiseOp::kShiftRight:
    case ir::ElementwiseOp::kCustom:
    case ir::ElementwiseOp::kOfParts:
    case ir::ElementwiseOp::kTurns:
      break;
  }
  support::unreachable();
}

Value* Emitter::on_integers(const ir::Instruction& instruction, DType dtype, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const bool is_signed = ir::is_signed_integer(dtype);
  const bool no_wrap = instruction.no_wrap && is_signed;
  switch (ir::as_elementwise(instruction.op)) {
    case ir::ElementwiseOp::kNegate:
      return builder.CreateNeg(a, "", no_wrap);
    case ir::ElementwiseOp::kAbs:
      return is_signed ? builder.CreateBinaryIntrinsic(intrinsic::abs, a, builder.getFalse()) : a;
    case ir::ElementwiseOp::kNot:
      return builder.CreateNot(a);
    case ir::ElementwiseOp::kAdd:
      return builder.CreateAdd(a, b, "", false, no_wrap);
    case ir::ElementwiseOp::kSubtract:
      return builder.CreateSub(a, b, "", false, no_wrap);
    case ir::ElementwiseOp::kMultiply:
      return builder.CreateMul(a, b, "", false, no_wrap);
    case ir::ElementwiseOp::kMaximum:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case ir::ElementwiseOp::kMinimum:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case ir::ElementwiseOp::kAnd:
      return builder.CreateAnd(a, b);
    case ir::ElementwiseOp::kOr:
      return builder.CreateOr(a, b);
    case ir::ElementwiseOp::kXor:
      return builder.CreateXor(a, b);
    case ir::ElementwiseOp::kShiftLeft:
      return builder.CreateShl(a, b);
    case ir::ElementwiseOp::kShiftRight:
      return is_signed ? builder.CreateAShr(a, b) : builder.CreateLShr(a, b);
    case ir::ElementwiseOp::kEqual:
      return builder.CreateICmpEQ(a, b);
    case ir::ElementwiseOp::kNotEqual:
      return builder.CreateICmpNE(a, b);
    case ir::ElementwiseOp::kLess:
      return is_signed ? builder.CreateICmpSLT(a, b) : builder.CreateICmpULT(a, b);
    case ir::ElementwiseOp::kLessEqual:
      return is_signed ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
    case ir::ElementwiseOp::kCast:
    case ir::ElementwiseOp::kBitcast:
    case ir::ElementwiseOp::kSelect:
    case ir::ElementwiseOp::kSign:
    case ir::ElementwiseOp::kFloorDivide:
    case ir::ElementwiseOp::kRemainder:
    case ir::ElementwiseOp::kFloor:
    case ir::ElementwiseOp::kCeil:
    case ir::ElementwiseOp::kTrunc:
    case ir::ElementwiseOp::kRound:
    case ir::ElementwiseOp::kSqrt:
    case ir::ElementwiseOp::kMaths:
    case ir::ElementwiseOp::kDivide:
    case ir::ElementwiseOp::kCopySign:
    case ir::ElementwiseOp::kCustom:
    case ir::ElementwiseOp::kOfParts:
    case ir::ElementwiseOp::kTurns:
      break;
  }
  support::unreachable();
}

Value* Emitter::compute(const ir::Instruction& instruction, Operands operands) {
  const DType dtype = kernel.body[instruction.operands[0]].dtype;
  Value* a = operands.front();
  Value* b = operands.back();
  llvm::Type* type = a->getType();
  switch (ir::as_arithmetic(instruction.code)) {
    case ir::Arithmetic::kFma:
      return builder.CreateIntrinsic(intrinsic::fma, {type}, operands);
    case ir::Arithmetic::kPopCount:
      return builder.CreateUnaryIntrinsic(intrinsic::ctpop, a);
    case ir::Arithmetic::kRoughExp2:
    case ir::Arithmetic::kRoughReciprocal:
    case ir::Arithmetic::kExtremeNumber:
    case ir::Arithmetic::kPackHalves:
      return device_instruction(instruction, operands);
    case ir::Arithmetic::kFmaPairs:
    case ir::Arithmetic::kPickBytes:
      support::unreachable();  // NVRTC compiles the kernels that use tensor cores
    case ir::Arithmetic::kMulHigh: {
      const unsigned bits = type->getScalarSizeInBits();
      llvm::Type* wide = type->getWithNewBitWidth(2 * bits);
      Value* product = builder.CreateMul(builder.CreateZExt(a, wide), builder.CreateZExt(b, wide));
      return builder.CreateTrunc(builder.CreateLShr(product, bits), type);
    }
    case ir::Arithmetic::kQuotient:
      return quotient(a, b, dtype);
    case ir::Arithmetic::kModulo:
      if (ir::is_float(dtype)) return float_modulo(a, b);
      return builder.CreateSub(a, builder.CreateMul(quotient(a, b, dtype), b));
    case ir::Arithmetic::kCompute:
      break;
  }
  if (instruction.op == Op::kCast) return convert(a, dtype, instruction.dtype);
  if (instruction.op == Op::kBitcast)
    return builder.CreateBitCast(a, shaped_like(a, instruction.dtype));
  if (instruction.op == Op::kSelect) return builder.CreateSelect(a, operands[1], b);
  return ir::is_float(dtype) ? on_floats(instruction.op, operands)
                             : on_integers(instruction, dtype, operands);
}

Value* Emitter::updated(const ir::Instruction& access, Value* old, Value* value) {
  return ir::is_float(access.dtype) ? on_floats(access.op, {old, value})
                                    : on_integers(access, access.dtype, {old, value});
}

Value* Emitter::atomic(const ir::Instruction& access, Value* address, Value* value) {
  using Update = llvm::AtomicRMWInst;
  constexpr auto kRelaxed = llvm::AtomicOrdering::Monotonic;
  const llvm::Align alignment(ir::byte_size(access.dtype));
  if (access.space == ir::Space::kOwned) {
    Value* old = builder.CreateAlignedLoad(value->getType(), address, alignment);
    builder.CreateAlignedStore(updated(access, old, value), address, alignment);
    return old;
  }
  if (!ir::is_float(access.dtype)) {
    const bool is_signed = ir::is_signed_integer(access.dtype);
    Update::BinOp update = Update::Add;
    if (access.op == Op::kMaximum) update = is_signed ? Update::Max : Update::UMax;
    if (access.op == Op::kMinimum) update = is_signed ? Update::Min : Update::UMin;
    return builder.CreateAtomicRMW(update, address, value, alignment, kRelaxed);
  }
  llvm::Type* word = builder.getIntNTy(8 * ir::byte_size(access.dtype));
  Value* slot = stack_slot(word);
  llvm::LoadInst* first = builder.CreateAlignedLoad(word, address, alignment);
  first->setAtomic(kRelaxed);
  builder.CreateStore(first, slot);
  open_loop();
  Value* seen = builder.CreateLoad(word, slot);
  Value* old = builder.CreateBitCast(seen, value->getType());
  Value* wanted = builder.CreateBitCast(updated(access, old, value), word);
  break_if(builder.CreateICmpEQ(wanted, seen));
  Value* outcome =
      builder.CreateAtomicCmpXchg(address, seen, wanted, alignment, kRelaxed, kRelaxed);
  builder.CreateStore(builder.CreateExtractValue(outcome, 0), slot);
  break_if(builder.CreateExtractValue(outcome, 1));
  close_region();
  return old;
}

llvm::AllocaInst* Emitter::stack_slot(llvm::Type* type) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  return IrBuilder(&entry, entry.begin()).CreateAlloca(type);
}

llvm::BasicBlock* Emitter::new_block(const char* name) {
  return llvm::BasicBlock::Create(module.getContext(), name, builder.GetInsertBlock()->getParent());
}

Value* Emitter::open_for(Value* begin, Value* end, Value* step) {
  open_if(builder.CreateICmpSLT(begin, end));
  llvm::BasicBlock* before = builder.GetInsertBlock();
  Region& region = regions_.back();
  region.top = new_block("for");
  builder.CreateBr(region.top);
  builder.SetInsertPoint(region.top);
  region.counter = builder.CreatePHI(begin->getType(), 2);
  region.counter->addIncoming(begin, before);
  region.end = end;
  region.step = step;
  return region.counter;
}

void Emitter::open_if(Value* condition) {
  llvm::BasicBlock* then = new_block("then");
  regions_.push_back({.after = new_block("after")});
  builder.CreateCondBr(condition, then, regions_.back().after);
  builder.SetInsertPoint(then);
}

void Emitter::open_loop() {
  regions_.push_back({.top = new_block("loop"), .after = new_block("after")});
  builder.CreateBr(regions_.back().top);
  builder.SetInsertPoint(regions_.back().top);
}

void Emitter::break_if(Value* condition) {
  llvm::BasicBlock* rest = new_block("rest");
  builder.CreateCondBr(condition, regions_.back().after, rest);
  builder.SetInsertPoint(rest);
}

void Emitter::close_region() {
  const Region region = regions_.back();
  regions_.pop_back();
  if (region.counter != nullptr) {
    Value* next = builder.CreateNSWAdd(region.counter, region.step);
    region.counter->addIncoming(next, builder.GetInsertBlock());
    builder.CreateCondBr(builder.CreateICmpSLT(next, region.end), region.top, region.after);
  } else {
    builder.CreateBr(region.top != nullptr ? region.top : region.after);
  }
  region.after->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(region.after);
}

}  // namespace braze::codegen
