#include "codegen/nvptx/emitter.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <cassert>
#include <vector>

#include "absl/strings/str_cat.h"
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

class NvptxEmitter final : Emitter {
 public:
  NvptxEmitter(const ir::Kernel& source, llvm::Module& destination)
      : Emitter(source, destination),

        values_(source.body.size()) {}

  void emit_function() {
    llvm::Function* function = declare_function();
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", function));

    if (kernel.batch > 0) {
      batch_ = function->getArg(0);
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
      llvm::Type* words =
          llvm::ArrayType::get(builder.getInt64Ty(), kernel.argument_bytes() / sizeof(uint64_t));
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

  void select_part(Value* part) {
    llvm::Type* word = builder.getInt64Ty();
    const int own = kernel.part_arguments();
    Value* parts =
        builder.CreateGEP(word, batch_, builder.CreateNSWMul(part, builder.getInt32(own)));
    for (int i = 0; i < std::ssize(kernel.arguments); ++i) {
      const int position = kernel.batch / 2 + i + (i < own ? 0 : (kernel.batch - 1) * own);
      add_argument(
          builder.CreateLoad(type_of(kernel.arguments[i]),
                             builder.CreateConstGEP1_64(word, i < own ? parts : batch_, position)));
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
    llvm::CallInst* call = libdevice(ir::info(op).maths_function, operands);
    if (stays_out_of_line(op)) call->setIsNoInline();
    return call;
  }

  Value* float_modulo(Value* a, Value* b) override { return libdevice("fmod", {a, b}); }

  Value* binary(const Instruction& instruction, Value* a, Value* b) {
    const char* place = a->getType()->isFloatTy() ? "f" : "d";
    return assembly(element_type(instruction.dtype), ptx_binary(instruction, '$'),
                    absl::StrCat("=", ptx_constraint(instruction.dtype), ",", place, ",", place),
                    {a, b});
  }

  // Legalisation leaves only those of f32, where one instruction keeps NaN.
  Value* float_extreme(Op op, Value* a, Value* b) override {
    return binary({.code = Code::kCompute, .dtype = DType::kF32, .op = op}, a, b);
  }

  Value* device_instruction(const Instruction& instruction, Operands operands) override {
    if (instruction.code == Code::kExtremeNumber)
      return binary(instruction, operands[0], operands[1]);
    if (instruction.code == Code::kPackHalves) return binary(instruction, operands[1], operands[0]);
    return builder.CreateIntrinsic(instruction.code == Code::kRoughExp2
                                       ? intrinsic::nvvm_ex2_approx_ftz_f
                                       : intrinsic::nvvm_rcp_approx_ftz_f,
                                   {}, operands);
  }

  Value* operand(const Instruction& instruction, size_t number) const {
    return instruction.operands[number] == ir::kNoValue ? nullptr
                                                        : values_[instruction.operands[number]];
  }

  Value* address(const Instruction& access) {
    llvm::Type* element = element_type(kernel.element_type(access));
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

  Value* lane(Value* words, int64_t number, DType dtype) {
    return from_memory(builder.CreateExtractElement(words, number), dtype);
  }

  Value* load(const Instruction& access) {
    const auto plain = [&] {
      return builder.CreateAlignedLoad(type_of(Words::of(access)), address(access),
                                       alignment(access));
    };
    Value* words =
        is_plain_access(access) ? guarded(operand(access, 1), plain) : predicated_load(access);
    return access.width == 1 ? lane(words, 0, access.dtype) : words;
  }

  Value* store(const Instruction& access) {
    const Words words = Words::of(access);

    llvm::SmallVector<Value*, 5> parts;
    for (int i = 0; i < words.count; ++i)
      parts.push_back(to_memory(operand(access, 2 + i), access.dtype));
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
    constexpr auto kRelaxed = llvm::AtomicOrdering::Monotonic;
    if (access.code == Code::kCompareSwap) {
      return builder.CreateExtractValue(
          builder.CreateAtomicCmpXchg(at, value, operand(access, 3), alignment(access), kRelaxed,
                                      kRelaxed),
          0);
    }
    if (!ir::is_float(access.dtype)) return atomic(access, at, value);
    return builder.CreateAtomicRMW(llvm::AtomicRMWInst::FAdd, at, value, alignment(access),
                                   kRelaxed);
  }

  Value* match_bit(const Instruction& instruction) {
    auto* lanes = llvm::cast<llvm::CallInst>(
        assembly(builder.getInt32Ty(), ptx_match_bit(static_cast<int>(instruction.immediate), '$'),
                 "=r,r", {operand(instruction, 0)}, true));
    lanes->setConvergent();
    return lanes;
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

  Value* emit(const Instruction& instruction) {
    switch (instruction.code) {
      case Code::kConstant:
        return constant(instruction);
      case Code::kArgument:
        return arguments_[instruction.target];
      case Code::kThread:
        return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {}, {});
      case Code::kBlock:
        return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}, {});
      case Code::kLoad:
        return load(instruction);
      case Code::kLane:
        return lane(operand(instruction, 0), instruction.immediate, instruction.dtype);
      case Code::kStore:
        return store(instruction);
      case Code::kAtomic:
      case Code::kCompareSwap:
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
      case Code::kCompute:
      case Code::kFma:
      case Code::kRoughExp2:
      case Code::kRoughReciprocal:
      case Code::kMulHigh:
      case Code::kQuotient:
      case Code::kModulo:
      case Code::kPopCount:
      case Code::kExtremeNumber:
      case Code::kPackHalves: {
        llvm::SmallVector<Value*, 3> operands;
        for (const ir::Value value : instruction.operands) operands.push_back(values_[value]);
        return compute(instruction, operands);
      }
      case Code::kShuffleXor:
      case Code::kShuffleUp:
      case Code::kShuffleFrom:
        return shuffle(instruction);
      case Code::kMatchBit:
        return match_bit(instruction);
      case Code::kFirstBlock:
        return builder.CreateLoad(
            builder.getInt32Ty(),
            builder.CreateGEP(builder.getInt32Ty(), batch_, operand(instruction, 0)));
      case Code::kBarrier:
        return builder.CreateIntrinsic(intrinsic::nvvm_barrier0, {}, {});
      case Code::kWarpBarrier:
        return builder.CreateIntrinsic(intrinsic::nvvm_bar_warp_sync, {}, {builder.getInt32(-1)});
      case Code::kFence:
        return builder.CreateIntrinsic(intrinsic::nvvm_membar_gl, {}, {});
      case Code::kSelectPart:
        select_part(operand(instruction, 0));
        break;
      case Code::kIf:
        open_if(operand(instruction, 0));
        break;
      case Code::kLoop:
        open_loop();
        break;
      case Code::kBreakIf:
        break_if(operand(instruction, 0));
        break;
      case Code::kEnd:
        close_without_unrolling();
        break;
      case Code::kPart:
        support::unreachable();  // legalisation replaces it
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
        support::unreachable();  // NVRTC compiles the kernels that use tensor cores
    }
    return nullptr;
  }

  std::vector<Value*> values_;
  std::vector<Value*> arguments_;
  std::vector<Value*> shared_;
  Value* batch_ = nullptr;
};

}  // namespace

void emit_for_nvptx(const ir::Kernel& kernel, llvm::Module& module) {
  assert(kernel.is_legalised);
  NvptxEmitter(kernel, module).emit_function();
}

}  // namespace braze::codegen
