#include "codegen/nvptx/emitter.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <vector>

#include "absl/strings/str_cat.h"
#include "codegen/cuda/placement.h"
#include "codegen/cuda/printer.h"
#include "codegen/cuda/ptx.h"
#include "codegen/llvm/emitter.h"
#include "ir/graph.h"
#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
// From here on, one instruction rounds a pair of halves, and one is a maximum that keeps NaN.
constexpr int kAmpere = 80;

class NvptxEmitter final : Emitter {
 public:
  NvptxEmitter(const ir::Kernel& source, int compute_capability, llvm::Module& destination)
      : Emitter(source, destination),
        is_recent_(compute_capability >= kAmpere),
        values_(source.body.size()) {}

  void emit_function() {
    llvm::Function* function = declare_function();
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));
    block_ = builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}, {});
    if (kernel.batch > 0) {
      choose_part(function->getArg(0));
    } else {
      for (llvm::Argument& argument : function->args()) add_argument(&argument);
    }
    declare_shared_arrays();
    for (size_t value = 0; value < values_.size(); ++value)
      values_[value] = emit(kernel.body[value]);
    builder.CreateRetVoid();
  }

 private:
  llvm::Type* type_of(const ir::Argument& argument) {
    return argument.kind == ir::Argument::Kind::kScalar ? element_type(argument.dtype)
                                                        : builder.getPtrTy(kGlobalSpace);
  }

  void annotate(llvm::Function* function, const char* name, int value) {
    llvm::LLVMContext& context = module.getContext();
    module.getOrInsertNamedMetadata("nvvm.annotations")
        ->addOperand(llvm::MDNode::get(
            context, {llvm::ValueAsMetadata::get(function), llvm::MDString::get(context, name),
                      llvm::ConstantAsMetadata::get(builder.getInt32(value))}));
  }

  llvm::Function* declare_function() {
    std::vector<llvm::Type*> parameters;
    parameters.reserve(kernel.arguments.size());
    for (const ir::Argument& argument : kernel.arguments) parameters.push_back(type_of(argument));
    if (kernel.batch > 0) parameters = {builder.getPtrTy()};
    auto* function =
        llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), parameters, false),
                               llvm::Function::ExternalLinkage, cuda_entry_name(kernel), module);
    function->setDoesNotThrow();
    function->setConvergent();
    if (kernel.batch > 0) {
      llvm::Type* words = llvm::ArrayType::get(
          builder.getInt64Ty(), kernel.batch / 2 + kernel.batch * kernel.arguments.size());
      function->addParamAttr(0, llvm::Attribute::getWithByValType(module.getContext(), words));
    }
    annotate(function, "kernel", 1);
    // nvJitLink makes relocatable code, where a block size alone means "one block is enough", and
    // ptxas then spends registers freely. The runtime sees to it that a block's registers fit.
    if (kernel.min_blocks_per_sm > 0) {
      annotate(function, "maxntidx", kernel.threads);
      annotate(function, "minctasm", kernel.min_blocks_per_sm);
    }
    return function;
  }

  void add_argument(Value* value) {
    const ir::Argument& argument = kernel.arguments[arguments_.size()];
    value->setName(argument.name);
    arguments_.push_back(
        argument.kind == ir::Argument::Kind::kScalar ? from_memory(value, argument.dtype) : value);
  }

  void choose_part(Value* batch) {
    llvm::Type* i32 = builder.getInt32Ty();
    const auto first_block = [&](Value* part) {
      return builder.CreateLoad(i32, builder.CreateGEP(i32, batch, part));
    };
    Value* part = builder.getInt32(0);
    for (int step = kernel.batch / 2; step > 0; step /= 2) {
      Value* later = builder.CreateNSWAdd(part, builder.getInt32(step));
      part = builder.CreateSelect(builder.CreateICmpSLE(first_block(later), block_), later, part);
    }
    block_ = builder.CreateSub(block_, first_block(part));
    Value* words =
        builder.CreateGEP(builder.getInt64Ty(), batch,
                          builder.CreateNSWMul(part, builder.getInt32(kernel.arguments.size())));
    for (const ir::Argument& argument : kernel.arguments) {
      add_argument(builder.CreateLoad(
          type_of(argument), builder.CreateConstGEP1_64(builder.getInt64Ty(), words,
                                                        kernel.batch / 2 + arguments_.size())));
    }
  }

  void declare_shared_arrays() {
    llvm::GlobalVariable* dynamic = nullptr;
    for (const ir::SharedArray& array : kernel.shared) {
      const bool is_dynamic = array.elements == 0;
      if (is_dynamic && dynamic != nullptr) {
        shared_.push_back(dynamic);
        continue;
      }
      llvm::Type* type =
          llvm::ArrayType::get(builder.getInt8Ty(), array.elements * ir::byte_size(array.dtype));
      auto* variable = new llvm::GlobalVariable(
          module, type, false,
          is_dynamic ? llvm::GlobalValue::ExternalLinkage : llvm::GlobalValue::InternalLinkage,
          is_dynamic ? nullptr : llvm::UndefValue::get(type), "shared_" + array.name, nullptr,
          llvm::GlobalValue::NotThreadLocal, kSharedSpace);
      variable->setAlignment(llvm::Align(ir::kMaxAlignment));
      if (is_dynamic) dynamic = variable;
      shared_.push_back(variable);
    }
  }

  Value* assembly(llvm::Type* result, const std::string& text, const std::string& constraints,
                  Operands operands, bool has_effects = false) {
    llvm::SmallVector<llvm::Type*, 6> types;
    for (Value* operand : operands) types.push_back(operand->getType());
    llvm::CallInst* call =
        builder.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                                constraints, has_effects),
                           operands);
    call->setDoesNotThrow();
    if (!has_effects) {
      call->setDoesNotAccessMemory();
      call->addFnAttr(llvm::Attribute::WillReturn);
    }
    return call;
  }

  llvm::CallInst* libdevice(std::string_view name, Operands operands) {
    llvm::Type* type = operands[0]->getType();
    const llvm::SmallVector<llvm::Type*, 2> types(operands.size(), type);
    return builder.CreateCall(
        module.getOrInsertFunction(
            absl::StrCat("__nv_", std::string(name), type->isFloatTy() ? "f" : ""),
            llvm::FunctionType::get(type, types, false)),
        operands);
  }

  Value* maths(Op op, Operands operands) override {
    llvm::CallInst* call = libdevice(ir::name(op), operands);
    if (stays_out_of_line(op)) call->setIsNoInline();
    return call;
  }

  Value* float_modulo(Value* a, Value* b) override { return libdevice("fmod", {a, b}); }

  Value* float_extreme(Op op, Value* a, Value* b) override {
    const bool is_maximum = op == Op::kMaximum;
    if (is_recent_ && a->getType()->isFloatTy()) {
      return assembly(a->getType(),
                      absl::StrCat(is_maximum ? "max" : "min", ".NaN.f32 $0, $1, $2;"), "=f,f,f",
                      {a, b});
    }
    // The instruction puts -0 below +0, which LLVM's own maxnum does not promise.
    const DType dtype = a->getType()->isFloatTy() ? DType::kF32 : DType::kF64;
    const std::string place = ptx_constraint(dtype);
    Value* extreme = assembly(
        a->getType(), absl::StrCat(is_maximum ? "max." : "min.", ptx_type(dtype), " $0, $1, $2;"),
        absl::StrCat("=", place, ",", place, ",", place), {a, b});
    return builder.CreateSelect(builder.CreateFCmpUNO(a, b), builder.CreateFAdd(a, b), extreme);
  }

  Value* round_pair(Value* low, Value* high, DType half) {
    return assembly(builder.getInt32Ty(),
                    absl::StrCat("cvt.rn.", std::string(ir::name(half)), "x2.f32 $0, $1, $2;"),
                    "=r,f,f", {high, low});
  }

  Value* float_to_half(Value* value, DType half) override {
    if (half == DType::kF16 || !is_recent_) return Emitter::float_to_half(value, half);
    return builder.CreateTrunc(
        round_pair(value, llvm::ConstantFP::get(value->getType(), 0.0), half),
        builder.getInt16Ty());
  }

  Value* operand(const Instruction& instruction, size_t number) const {
    return instruction.operands[number] == ir::kNoValue ? nullptr
                                                        : values_[instruction.operands[number]];
  }

  Value* address(const Instruction& access) {
    llvm::Type* element = element_type(access.dtype);
    Value* base = (access.space == ir::Space::kShared ? shared_ : arguments_)[access.target];
    return builder.CreateConstGEP1_64(element, builder.CreateGEP(element, base, operand(access, 0)),
                                      access.immediate);
  }

  llvm::Type* type_of(Words words) {
    return llvm::FixedVectorType::get(element_type(words.dtype), words.count);
  }
  static llvm::Align alignment(const Instruction& access) {
    return llvm::Align(static_cast<uint64_t>(access.width) * ir::byte_size(access.dtype));
  }

  // Anything narrower than 32 bits travels in a 32-bit register.
  llvm::Type* register_type(Words words) {
    return ir::byte_size(words.dtype) < 4 ? builder.getInt32Ty() : element_type(words.dtype);
  }

  Value* mask_word(const Instruction& access) {
    Value* mask = operand(access, 1);
    return mask == nullptr ? builder.getInt32(1) : builder.CreateZExt(mask, builder.getInt32Ty());
  }

  Value* predicated_load(const Instruction& access) {
    const Words words = Words::of(access);
    llvm::Type* type = register_type(words);
    std::string results;
    std::string starts;
    llvm::SmallVector<Value*, 6> operands = {address(access), mask_word(access)};
    for (int i = 0; i < words.count; ++i) {
      absl::StrAppend(&results, "=", ptx_constraint(words.dtype), ",");
      absl::StrAppend(&starts, i, ",");
      operands.push_back(llvm::Constant::getNullValue(type));
    }
    const llvm::SmallVector<llvm::Type*, 4> fields(words.count, type);
    Value* loaded =
        assembly(words.count == 1 ? type : llvm::StructType::get(module.getContext(), fields),
                 ptx_masked_load(words, access.space, '$'),
                 absl::StrCat(results, "l,r,", starts, "~{memory}"), operands, true);
    Value* result = llvm::PoisonValue::get(type_of(words));
    for (int i = 0; i < words.count; ++i) {
      Value* word = words.count == 1 ? loaded : builder.CreateExtractValue(loaded, i);
      result = builder.CreateInsertElement(
          result, builder.CreateTruncOrBitCast(word, element_type(words.dtype)), i);
    }
    return result;
  }

  // Zero where the mask is false.
  Value* guarded(Value* mask, llvm::function_ref<Value*()> body) {
    if (mask == nullptr) return body();
    llvm::BasicBlock* before = builder.GetInsertBlock();
    open_if(mask);
    Value* value = body();
    llvm::BasicBlock* inside = builder.GetInsertBlock();
    close_region();
    if (value->getType()->isVoidTy()) return value;
    llvm::PHINode* result = builder.CreatePHI(value->getType(), 2);
    result->addIncoming(value, inside);
    result->addIncoming(llvm::Constant::getNullValue(value->getType()), before);
    return result;
  }

  Value* lane(const Instruction& wide, Value* words, int64_t number) {
    const int per_word = wide.width / Words::of(wide).count;
    Value* word = builder.CreateExtractElement(words, number / per_word);
    if (per_word > 1) {
      word = builder.CreateTrunc(
          builder.CreateLShr(word, number % per_word * 8 * ir::byte_size(wide.dtype)),
          element_type(wide.dtype));
    }
    return from_memory(word, wide.dtype);
  }

  Value* load(const Instruction& access) {
    const auto plain = [&] {
      return builder.CreateAlignedLoad(type_of(Words::of(access)), address(access),
                                       alignment(access));
    };
    Value* words =
        is_plain_access(access) ? guarded(operand(access, 1), plain) : predicated_load(access);
    return access.width == 1 ? lane(access, words, 0) : words;
  }

  Value* stored_word(const Instruction& store, int first, int count) {
    const auto element = [&](int i) {
      return to_memory(operand(store, 2 + first + i), store.dtype);
    };
    if (count == 1) return element(0);
    if (is_recent_ && rounds_in_pairs(kernel, store, first)) {
      return round_pair(operand(kernel.body[store.operands[2 + first]], 0),
                        operand(kernel.body[store.operands[3 + first]], 0), store.dtype);
    }
    llvm::Type* type = element_type(Words::of(store).dtype);
    Value* word = builder.CreateZExt(element(0), type);
    for (int i = 1; i < count; ++i) {
      word = builder.CreateOr(word, builder.CreateShl(builder.CreateZExt(element(i), type),
                                                      int64_t{8} * i * ir::byte_size(store.dtype)));
    }
    return word;
  }

  Value* store(const Instruction& access) {
    const Words words = Words::of(access);
    const int per_word = access.width / words.count;
    llvm::SmallVector<Value*, 5> parts;
    for (int i = 0; i < words.count; ++i)
      parts.push_back(stored_word(access, i * per_word, per_word));
    if (is_plain_access(access)) {
      Value* vector = llvm::PoisonValue::get(type_of(words));
      for (int i = 0; i < words.count; ++i)
        vector = builder.CreateInsertElement(vector, parts[i], i);
      return guarded(operand(access, 1), [&] {
        return builder.CreateAlignedStore(vector, address(access), alignment(access));
      });
    }
    std::string constraints;
    for (Value*& part : parts) {
      part = builder.CreateZExtOrBitCast(part, register_type(words));
      absl::StrAppend(&constraints, ptx_constraint(words.dtype), ",");
    }
    parts.append({address(access), mask_word(access)});
    return assembly(builder.getVoidTy(), ptx_masked_store(words, access.space, '$'),
                    constraints + "l,r,~{memory}", parts, true);
  }

  Value* update(const Instruction& access) {
    Value* at = address(access);
    Value* value = operand(access, 2);
    if (!ir::is_float(access.dtype) || access.op != Op::kAdd) return atomic(access, at, value);
    const auto add = [&] {
      return builder.CreateAtomicRMW(llvm::AtomicRMWInst::FAdd, at, value, alignment(access),
                                     llvm::AtomicOrdering::Monotonic);
    };
    if (access.dtype == DType::kF64) return add();
    // The hardware flushes f32 subnormals, which can matter only beside a tiny value.
    Value* is_large = builder.CreateFCmpOGE(builder.CreateUnaryIntrinsic(intrinsic::fabs, value),
                                            llvm::ConstantFP::get(value->getType(), 0x1p-100));
    Value* fast = guarded(is_large, add);
    return builder.CreateSelect(is_large, fast, guarded(builder.CreateNot(is_large), [&] {
                                  return atomic(access, at, value);
                                }));
  }

  Value* shuffle(const Instruction& instruction) {
    const bool up = instruction.code == Code::kShuffleUp;
    const intrinsic::ID id = up ? intrinsic::nvvm_shfl_sync_up_i32
                             : instruction.code == Code::kShuffleXor
                                 ? intrinsic::nvvm_shfl_sync_bfly_i32
                                 : intrinsic::nvvm_shfl_sync_idx_i32;
    const auto move = [&](Value* bits) {
      Value* moved = builder.CreateIntrinsic(
          id, {},
          {builder.getInt32(-1), builder.CreateZExtOrTrunc(bits, builder.getInt32Ty()),
           builder.getInt32(instruction.immediate), builder.getInt32(up ? 0 : 31)});
      return builder.CreateZExtOrTrunc(moved, bits->getType());
    };
    llvm::Type* type = operand(instruction, 0)->getType();
    Value* bits = builder.CreateBitCast(operand(instruction, 0),
                                        builder.getIntNTy(type->getScalarSizeInBits()));
    Value* result = move(bits);
    if (type->getScalarSizeInBits() > 32) {
      result = builder.CreateOr(result, builder.CreateShl(move(builder.CreateLShr(bits, 32)), 32));
    }
    return builder.CreateBitCast(result, type);
  }

  // Lowering has already unrolled as far as is good.
  void close_without_unrolling() {
    llvm::BasicBlock* last = builder.GetInsertBlock();
    close_region();
    if (last->getTerminator()->getSuccessor(0) == builder.GetInsertBlock()) return;
    llvm::LLVMContext& context = module.getContext();
    llvm::MDNode* loop = llvm::MDNode::getDistinct(
        context, {nullptr, llvm::MDNode::get(
                               context, llvm::MDString::get(context, "llvm.loop.unroll.disable"))});
    loop->replaceOperandWith(0, loop);
    last->getTerminator()->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  void control(const Instruction& instruction) {
    switch (instruction.code) {
      case Code::kIf:
        return open_if(operand(instruction, 0));
      case Code::kLoop:
        return open_loop();
      case Code::kBreakIf:
        return break_if(operand(instruction, 0));
      case Code::kEnd:
        return close_without_unrolling();
      default:
        builder.CreateIntrinsic(instruction.code == Code::kBarrier ? intrinsic::nvvm_barrier0
                                                                   : intrinsic::nvvm_membar_gl,
                                {}, {});
    }
  }

  Value* emit(const Instruction& instruction) {
    switch (instruction.code) {
      case Code::kConstant:
        return constant(instruction);
      case Code::kArgument:
        return arguments_[instruction.target];
      case Code::kThread:
        return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {}, {});
      case Code::kBlock:
        return block_;
      case Code::kLoad:
        return load(instruction);
      case Code::kLane:
        return lane(kernel.body[instruction.operands[0]], operand(instruction, 0),
                    instruction.immediate);
      case Code::kStore:
        return store(instruction);
      case Code::kAtomic:
        return guarded(operand(instruction, 1), [&] { return update(instruction); });
      case Code::kVariable: {
        Value* slot = stack_slot(operand(instruction, 0)->getType());
        builder.CreateStore(operand(instruction, 0), slot);
        return slot;
      }
      case Code::kRead:
        return builder.CreateLoad(value_type(module.getContext(), instruction.dtype),
                                  operand(instruction, 0));
      case Code::kWrite:
        return builder.CreateStore(operand(instruction, 1), operand(instruction, 0));
      case Code::kFor:
        return open_for(operand(instruction, 0), operand(instruction, 1), operand(instruction, 2));
      default:
        break;
    }
    if (ir::is_shuffle(instruction.code)) return shuffle(instruction);
    if (!ir::has_result(instruction.code)) {
      control(instruction);
      return nullptr;
    }
    llvm::SmallVector<Value*, 3> operands;
    for (const ir::Value value : instruction.operands) operands.push_back(values_[value]);
    return compute(instruction, operands);
  }

  bool is_recent_;
  std::vector<Value*> values_;
  std::vector<Value*> arguments_;
  std::vector<Value*> shared_;
  Value* block_ = nullptr;
};

}  // namespace

void emit_for_nvptx(const ir::Kernel& kernel, int compute_capability, llvm::Module& module) {
  NvptxEmitter(kernel, compute_capability, module).emit_function();
}

}  // namespace braze::codegen
