#include "codegen/llvm/emitter.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <cmath>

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
  switch (op) {
    case Op::kNegate:
      return builder.CreateFNeg(a);
    case Op::kAbs:
      return builder.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::kFloor:
      return builder.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::kCeil:
      return builder.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::kTrunc:
      return builder.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Op::kRound:
      return builder.CreateUnaryIntrinsic(intrinsic::rint, a);
    case Op::kSqrt:
      return builder.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Op::kAdd:
      return builder.CreateFAdd(a, b);
    case Op::kSubtract:
      return builder.CreateFSub(a, b);
    case Op::kMultiply:
      return builder.CreateFMul(a, b);
    case Op::kDivide:
      return builder.CreateFDiv(a, b);
    case Op::kMaximum:
    case Op::kMinimum:
      return float_extreme(op, a, b);
    case Op::kCopySign:
      return builder.CreateCopySign(a, b);
    case Op::kEqual:
      return builder.CreateFCmpOEQ(a, b);
    case Op::kNotEqual:
      return builder.CreateFCmpUNE(a, b);
    case Op::kLess:
      return builder.CreateFCmpOLT(a, b);
    case Op::kLessEqual:
      return builder.CreateFCmpOLE(a, b);
    default:
      return maths(op, operands);
  }
}

Value* Emitter::on_integers(const ir::Instruction& instruction, DType dtype, Operands operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const bool is_signed = ir::is_signed_integer(dtype);
  const bool no_wrap = instruction.no_wrap && is_signed;
  switch (instruction.op) {
    case Op::kNegate:
      return builder.CreateNeg(a, "", no_wrap);
    case Op::kAbs:
      return is_signed ? builder.CreateBinaryIntrinsic(intrinsic::abs, a, builder.getFalse()) : a;
    case Op::kNot:
      return builder.CreateNot(a);
    case Op::kAdd:
      return builder.CreateAdd(a, b, "", false, no_wrap);
    case Op::kSubtract:
      return builder.CreateSub(a, b, "", false, no_wrap);
    case Op::kMultiply:
      return builder.CreateMul(a, b, "", false, no_wrap);
    case Op::kMaximum:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::kMinimum:
      return builder.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
    case Op::kAnd:
      return builder.CreateAnd(a, b);
    case Op::kOr:
      return builder.CreateOr(a, b);
    case Op::kXor:
      return builder.CreateXor(a, b);
    case Op::kShiftLeft:
      return builder.CreateShl(a, b);
    case Op::kShiftRight:
      return is_signed ? builder.CreateAShr(a, b) : builder.CreateLShr(a, b);
    case Op::kEqual:
      return builder.CreateICmpEQ(a, b);
    case Op::kNotEqual:
      return builder.CreateICmpNE(a, b);
    case Op::kLess:
      return is_signed ? builder.CreateICmpSLT(a, b) : builder.CreateICmpULT(a, b);
    default:
      return is_signed ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
  }
}

Value* Emitter::compute(const ir::Instruction& instruction, Operands operands) {
  const DType dtype = kernel.body[instruction.operands[0]].dtype;
  Value* a = operands.front();
  Value* b = operands.back();
  llvm::Type* type = a->getType();
  switch (instruction.code) {
    case Code::kFma:
      return builder.CreateIntrinsic(intrinsic::fma, {type}, operands);
    case Code::kRoughExp2:
      return builder.CreateIntrinsic(intrinsic::nvvm_ex2_approx_ftz_f, {}, operands);
    case Code::kRoughReciprocal:
      return builder.CreateIntrinsic(intrinsic::nvvm_rcp_approx_ftz_f, {}, operands);
    case Code::kMulHigh: {
      const unsigned bits = type->getScalarSizeInBits();
      llvm::Type* wide = type->getWithNewBitWidth(2 * bits);
      Value* product = builder.CreateMul(builder.CreateZExt(a, wide), builder.CreateZExt(b, wide));
      return builder.CreateTrunc(builder.CreateLShr(product, bits), type);
    }
    case Code::kQuotient:
      return quotient(a, b, dtype);
    case Code::kModulo:
      if (ir::is_float(dtype)) return float_modulo(a, b);
      return builder.CreateSub(a, builder.CreateMul(quotient(a, b, dtype), b));
    default:
      break;
  }
  switch (instruction.op) {
    case Op::kCast:
      return convert(a, dtype, instruction.dtype);
    case Op::kBitcast:
      return builder.CreateBitCast(a, shaped_like(a, instruction.dtype));
    case Op::kSelect:
      return builder.CreateSelect(a, operands[1], b);
    default:
      return ir::is_float(dtype) ? on_floats(instruction.op, operands)
                                 : on_integers(instruction, dtype, operands);
  }
}

Value* Emitter::atomic(const ir::Instruction& access, Value* address, Value* value) {
  using Update = llvm::AtomicRMWInst;
  constexpr auto kRelaxed = llvm::AtomicOrdering::Monotonic;
  const llvm::Align alignment(ir::byte_size(access.dtype));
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
  Value* wanted = builder.CreateBitCast(on_floats(access.op, {old, value}), word);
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
