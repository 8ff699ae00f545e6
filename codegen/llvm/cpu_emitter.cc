#include "codegen/llvm/cpu_emitter.h"

#include <llvm/IR/MDBuilder.h>

#include <vector>

#include "codegen/llvm/bundles.h"
#include "codegen/llvm/cpu_imports.h"
#include "codegen/llvm/cpu_maths.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/lanes.h"
#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::DType;
using ir::Instruction;
using llvm::Value;

class CpuEmitter final : Emitter {
 public:
  CpuEmitter(const ir::Kernel& source, CpuLevel level, llvm::Module& destination)
      : Emitter(source, destination),
        level_(level),
        lanes_(analyse_lanes(source)),
        bundles_(find_bundles(source, lanes_)),
        values_(source.body.size()) {}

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
  // A value with a known stride has both forms, and whichever is not used is removed later.
  struct Forms {
    Value* first_lane = nullptr;
    Value* vector = nullptr;
  };

  Value* maths(ir::Op op, Operands operands) override {
    return cpu_maths(builder, level_, op, operands);
  }

  Value* float_extreme(ir::Op op, Value* a, Value* b) override {
    return cpu_extreme(builder, op, a, b);
  }

  Value* f16_to_float(Value* bits) override {
    return level_ == CpuLevel::kSse2 ? software_f16_to_float(builder, bits)
                                     : Emitter::f16_to_float(bits);
  }

  Value* float_to_half(Value* value, DType half) override {
    return level_ == CpuLevel::kSse2 && half == DType::kF16 ? software_float_to_f16(builder, value)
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

  void load_arguments(Value* words) {
    for (const ir::Argument& argument : kernel.arguments) {
      Value* word = builder.CreateConstGEP1_64(builder.getInt64Ty(), words, arguments_.size());
      arguments_.push_back(
          argument.kind == ir::Argument::Kind::kScalar
              ? from_memory(builder.CreateLoad(element_type(argument.dtype), word, argument.name),
                            argument.dtype)
              : builder.CreateLoad(builder.getPtrTy(), word, argument.name));
    }
  }

  llvm::Type* vector_of(llvm::Type* element) {
    return llvm::FixedVectorType::get(element, kernel.threads);
  }

  Value* splat(Value* scalar) { return builder.CreateVectorSplat(kernel.threads, scalar); }

  Value* first_lane(ir::Value value) {
    const Forms& forms = values_[value];
    return forms.first_lane != nullptr ? forms.first_lane
                                       : builder.CreateExtractElement(forms.vector, uint64_t{0});
  }

  Value* vector(ir::Value value) {
    const Forms& forms = values_[value];
    return forms.vector != nullptr ? forms.vector : splat(forms.first_lane);
  }

  // A scalar if the mask is uniform, and null if there is none.
  Value* mask_of(const Instruction& access) {
    const ir::Value mask = access.operands[1];
    if (mask == ir::kNoValue) return nullptr;
    return lanes_[mask].uniform() ? first_lane(mask) : vector(mask);
  }

  static bool varies(Value* mask) { return mask != nullptr && mask->getType()->isVectorTy(); }

  Value* mask_bits(Value* mask) {
    return builder.CreateBitCast(mask, builder.getIntNTy(kernel.threads));
  }

  // Room for a vector of any type.
  llvm::Type* spare_type() { return llvm::ArrayType::get(builder.getInt64Ty(), kernel.threads); }

  Value* spare() {
    if (spare_ == nullptr) spare_ = stack_slot(spare_type());
    return spare_;
  }

  Value* zeros() {
    if (zeros_ == nullptr) {
      zeros_ =
          new llvm::GlobalVariable(module, spare_type(), true, llvm::GlobalValue::PrivateLinkage,
                                   llvm::Constant::getNullValue(spare_type()), "zeros");
    }
    return zeros_;
  }

  // Points an access that is masked off at harmless memory, which is cheaper than a branch.
  Value* divert(const Instruction& access, Value* address, Value* mask) {
    if (mask == nullptr) return address;
    Value* harmless = access.code == Code::kLoad ? zeros() : spare();
    return builder.CreateSelect(mask, address,
                                address->getType()->isVectorTy() ? splat(harmless) : harmless);
  }

  Value* address(const Instruction& access, Value* index, int64_t offset = 0) {
    llvm::Type* element = element_type(access.dtype);
    Value* base = arguments_[access.target];
    offset += access.immediate;
    if (index->getType()->isVectorTy()) {
      return builder.CreateGEP(element, builder.CreateConstGEP1_64(element, base, offset), index);
    }
    return builder.CreateConstGEP1_64(element, builder.CreateGEP(element, base, index), offset);
  }

  enum class Pattern : uint8_t { kUniform, kForward, kBackward, kScattered };

  [[nodiscard]] Pattern pattern(const Instruction& access) const {
    const Lanes& index = lanes_[access.operands[0]];
    if (index.uniform()) return Pattern::kUniform;
    if (index.stride == 1) return Pattern::kForward;
    return index.stride == -1 && !index.may_wrap ? Pattern::kBackward : Pattern::kScattered;
  }

  // The lowest address of an access whose lanes are neighbours.
  Value* run_address(const Instruction& access) {
    return address(access, first_lane(access.operands[0]),
                   pattern(access) == Pattern::kBackward ? 1 - kernel.threads : 0);
  }

  // Between the order of lanes and the order of memory.
  Value* reorder(const Instruction& access, Value* value) {
    return pattern(access) == Pattern::kBackward && varies(value)
               ? builder.CreateVectorReverse(value)
               : value;
  }

  // Branches on whether the mask is all true, as it is everywhere but at the end of a row.
  void by_fullness(Value* mask, llvm::function_ref<void()> full,
                   llvm::function_ref<void()> partial) {
    llvm::BasicBlock* when_full = new_block("full");
    llvm::BasicBlock* when_partial = new_block("partial");
    llvm::BasicBlock* after = new_block("after");
    builder.CreateCondBr(builder.CreateIsNull(builder.CreateNot(mask_bits(mask))), when_full,
                         when_partial,
                         llvm::MDBuilder(module.getContext()).createLikelyBranchWeights());
    builder.SetInsertPoint(when_full);
    full();
    builder.CreateBr(after);
    builder.SetInsertPoint(when_partial);
    partial();
    builder.CreateBr(after);
    builder.SetInsertPoint(after);
  }

  void copy_lanes(Value* to, Value* from, Value* mask, DType dtype) {
    llvm::Type* pointer = builder.getPtrTy();
    llvm::Type* i64 = builder.getInt64Ty();
    builder.CreateCall(
        module.getOrInsertFunction(kCopyLanes, builder.getVoidTy(), pointer, pointer, i64, i64),
        {to, from, builder.CreateZExt(mask_bits(mask), i64),
         builder.getInt64(ir::byte_size(dtype))});
  }

  [[nodiscard]] bool has_masked_moves(DType dtype) const {
    return level_ == CpuLevel::kAvx512 || (level_ == CpuLevel::kAvx2 && ir::byte_size(dtype) >= 4);
  }

  static llvm::Align alignment(const Instruction& access) {
    return llvm::Align(ir::byte_size(access.dtype));
  }

  Value* load_run(const Instruction& access, Value* mask) {
    llvm::Type* type = vector_of(element_type(access.dtype));
    Value* from = run_address(access);
    const auto whole = [&](Value* at) {
      return builder.CreateAlignedLoad(type, at, alignment(access));
    };
    if (!varies(mask)) return whole(divert(access, from, mask));
    Value* zero = llvm::Constant::getNullValue(type);
    if (has_masked_moves(access.dtype)) {
      return builder.CreateMaskedLoad(type, from, alignment(access), mask, zero);
    }
    Value* result = stack_slot(type);
    by_fullness(
        mask, [&] { builder.CreateStore(whole(from), result); },
        [&] {
          builder.CreateAlignedStore(zero, spare(), alignment(access));
          copy_lanes(spare(), from, mask, access.dtype);
          builder.CreateStore(whole(spare()), result);
        });
    return builder.CreateLoad(type, result);
  }

  void store_run(const Instruction& access, Value* value, Value* mask) {
    Value* to = run_address(access);
    const auto whole = [&](Value* at) { builder.CreateAlignedStore(value, at, alignment(access)); };
    const auto masked = [&] {
      if (has_masked_moves(access.dtype)) {
        builder.CreateMaskedStore(value, to, alignment(access), mask);
      } else {
        whole(spare());
        copy_lanes(to, spare(), mask, access.dtype);
      }
    };
    if (!varies(mask)) return whole(divert(access, to, mask));
    if (level_ == CpuLevel::kAvx512) return masked();
    // Some processors take tens of cycles over the masked stores of AVX2.
    by_fullness(mask, [&] { whole(to); }, masked);
  }

  Value* any(Value* mask) { return varies(mask) ? builder.CreateIsNotNull(mask_bits(mask)) : mask; }

  Value* load_uniform(const Instruction& access, Value* mask) {
    Value* from = divert(access, address(access, first_lane(access.operands[0])), any(mask));
    Value* value = builder.CreateAlignedLoad(element_type(access.dtype), from, alignment(access),
                                             access.space == ir::Space::kCoherent);
    if (!varies(mask)) return value;
    return builder.CreateSelect(mask, splat(value),
                                llvm::Constant::getNullValue(vector_of(value->getType())));
  }

  void store_uniform(const Instruction& access, Value* mask) {
    const ir::Value stored = access.operands[2];
    Value* value = first_lane(stored);
    if (varies(mask) && !lanes_[stored].uniform()) {
      Value* bits = builder.CreateOr(mask_bits(mask), uint64_t{1} << (kernel.threads - 1));
      value = builder.CreateExtractElement(
          vector(stored),
          builder.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, builder.getTrue()));
    }
    Value* to = divert(access, address(access, first_lane(access.operands[0])), any(mask));
    builder.CreateAlignedStore(to_memory(value, access.dtype), to, alignment(access),
                               access.space == ir::Space::kCoherent);
  }

  // Without an instruction for it, LLVM would branch around each lane of a masked gather or
  // scatter.
  std::pair<Value*, Value*> scattered_addresses_and_mask(const Instruction& access, Value* mask) {
    Value* addresses = address(access, vector(access.operands[0]));
    if (mask == nullptr) return {addresses, nullptr};
    if (!varies(mask)) mask = splat(mask);
    if (level_ == CpuLevel::kAvx512 && ir::byte_size(access.dtype) >= 4) return {addresses, mask};
    return {divert(access, addresses, mask), nullptr};
  }

  Value* load(const Instruction& access) {
    Value* mask = mask_of(access);
    if (pattern(access) == Pattern::kUniform) return load_uniform(access, mask);
    if (pattern(access) != Pattern::kScattered) {
      return reorder(access, load_run(access, reorder(access, mask)));
    }
    llvm::Type* type = vector_of(element_type(access.dtype));
    const auto [addresses, active] = scattered_addresses_and_mask(access, mask);
    return builder.CreateMaskedGather(type, addresses, alignment(access), active,
                                      llvm::Constant::getNullValue(type));
  }

  // How far evenly spaced lanes move in two steps of their loop, and for others 0. Their stride is
  // too long for the processor's own prefetcher.
  Value* distance_ahead(Value* indices) {
    const auto offset_of = [&](int lane) {
      return builder.CreateSub(builder.CreateExtractElement(indices, lane),
                               builder.CreateExtractElement(indices, uint64_t{0}));
    };
    const auto strides = [&](int count) {
      return builder.CreateMul(offset_of(1),
                               llvm::ConstantInt::get(offset_of(1)->getType(), count));
    };
    const int last = kernel.threads - 1;
    return builder.CreateSelect(builder.CreateICmpEQ(offset_of(last), strides(last)),
                                strides(2 * kernel.threads), strides(0));
  }

  void prefetch(Value* at) {
    constexpr int kRead = 0;
    constexpr int kSecondLevel = 2;
    constexpr int kData = 1;
    builder.CreateIntrinsic(
        llvm::Intrinsic::prefetch, {at->getType()},
        {at, builder.getInt32(kRead), builder.getInt32(kSecondLevel), builder.getInt32(kData)});
  }

  void load_bundle(const Bundle& bundle) {
    const Instruction& lowest = kernel.body[bundle[0]];
    llvm::Type* row_type = llvm::FixedVectorType::get(element_type(lowest.dtype), bundle.size());
    Value* indices = vector(lowest.operands[0]);
    Value* mask = mask_of(lowest);
    Value* ahead = distance_ahead(indices);
    std::vector<Value*> rows(kernel.threads);
    for (int lane = 0; lane < kernel.threads; ++lane) {
      Value* from = address(lowest, builder.CreateExtractElement(indices, lane));
      Value* active = varies(mask) ? builder.CreateExtractElement(mask, lane) : mask;
      rows[lane] =
          builder.CreateAlignedLoad(row_type, divert(lowest, from, active), alignment(lowest));
      prefetch(builder.CreateGEP(element_type(lowest.dtype), from, ahead));
    }
    const std::vector<Value*> columns = transpose(builder, rows);
    for (size_t i = 0; i < bundle.size(); ++i) {
      define(bundle[i], from_memory(columns[i], lowest.dtype));
    }
  }

  void store(const Instruction& access) {
    Value* mask = mask_of(access);
    if (pattern(access) == Pattern::kUniform) return store_uniform(access, mask);
    Value* value = to_memory(vector(access.operands[2]), access.dtype);
    if (pattern(access) != Pattern::kScattered) {
      value = reorder(access, value);
      return store_run(access, value, reorder(access, mask));
    }
    const auto [addresses, active] = scattered_addresses_and_mask(access, mask);
    builder.CreateMaskedScatter(value, addresses, alignment(access), active);
  }

  // The lanes take turns.
  Value* atomics(const Instruction& access) {
    llvm::Type* type = vector_of(element_type(access.dtype));
    Value* olds = stack_slot(type);
    builder.CreateStore(llvm::Constant::getNullValue(type), olds);
    const bool masked = access.operands[1] != ir::kNoValue;
    Value* active = masked ? mask_bits(vector(access.operands[1])) : nullptr;
    if (masked) open_if(builder.CreateIsNotNull(active));
    Value* lane =
        open_for(builder.getInt32(0), builder.getInt32(kernel.threads), builder.getInt32(1));
    const auto own = [&](ir::Value operand) {
      return lanes_[operand].uniform() ? first_lane(operand)
                                       : builder.CreateExtractElement(vector(operand), lane);
    };
    if (masked) {
      Value* rest = builder.CreateLShr(active, builder.CreateZExtOrTrunc(lane, active->getType()));
      open_if(builder.CreateTrunc(rest, builder.getInt1Ty()));
    }
    Value* at = address(access, own(access.operands[0]));
    Value* old = atomic(access, at, own(access.operands[2]));
    builder.CreateStore(builder.CreateInsertElement(builder.CreateLoad(type, olds), old, lane),
                        olds);
    for (int open = masked ? 3 : 1; open > 0; --open) close_region();
    return builder.CreateLoad(type, olds);
  }

  Value* shuffle(const Instruction& instruction) {
    const ir::Value source = instruction.operands[0];
    const auto distance = static_cast<int>(instruction.immediate);
    if (lanes_[source].uniform()) return first_lane(source);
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
    const bool strided = lanes_[value].stride.has_value();
    llvm::SmallVector<Value*, 3> operands;
    for (const ir::Value operand : instruction.operands) {
      operands.push_back(strided ? first_lane(operand) : vector(operand));
    }
    return compute(instruction, operands);
  }

  void write(ir::Value variable, ir::Value value) {
    builder.CreateStore(lanes_[variable].uniform() ? first_lane(value) : vector(value),
                        variables_[variable]);
  }

  // Gives the first lane if the stride is known, and otherwise the vector.
  Value* result(ir::Value value) {
    const Instruction& instruction = kernel.body[value];
    const auto& operands = instruction.operands;
    switch (instruction.code) {
      case Code::kConstant:
        return constant(instruction);
      case Code::kArgument:
        return arguments_[instruction.target];
      case Code::kThread:
        return builder.getInt32(0);
      case Code::kBlock:
        return block_;
      case Code::kLoad:
        return from_memory(load(instruction), instruction.dtype);
      case Code::kAtomic:
        return atomics(instruction);
      case Code::kRead: {
        llvm::AllocaInst* slot = variables_[operands[0]];
        return builder.CreateLoad(slot->getAllocatedType(), slot);
      }
      case Code::kFor:
        return open_for(first_lane(operands[0]), first_lane(operands[1]), first_lane(operands[2]));
      default:
        return ir::is_shuffle(instruction.code) ? shuffle(instruction) : arithmetic(value);
    }
  }

  void define(ir::Value value, Value* result) {
    const std::optional<int64_t> stride = lanes_[value].stride;
    Forms& forms = values_[value];
    (stride ? forms.first_lane : forms.vector) = result;
    if (!stride || *stride == 0) return;
    std::vector<llvm::Constant*> steps(kernel.threads);
    for (int lane = 0; lane < kernel.threads; ++lane) {
      steps[lane] = llvm::ConstantInt::getSigned(result->getType(), lane * *stride);
    }
    forms.vector = builder.CreateAdd(splat(result), llvm::ConstantVector::get(steps));
  }

  void emit(ir::Value value) {
    const Instruction& instruction = kernel.body[value];
    const auto& operands = instruction.operands;
    switch (instruction.code) {
      case Code::kLoad:
        if (const auto bundle = bundles_.find(value); bundle != bundles_.end()) {
          load_bundle(bundle->second);
        }
        if (values_[value].vector == nullptr) define(value, result(value));
        return;
      case Code::kStore:
        return store(instruction);
      case Code::kVariable: {
        llvm::Type* type = value_type(module.getContext(), instruction.dtype);
        variables_[value] = stack_slot(lanes_[value].uniform() ? type : vector_of(type));
        return write(value, operands[0]);
      }
      case Code::kWrite:
        return write(operands[0], operands[1]);
      case Code::kIf:
        return open_if(first_lane(operands[0]));
      case Code::kLoop:
        return open_loop();
      case Code::kBreakIf:
        return break_if(first_lane(operands[0]));
      case Code::kEnd:
        return close_region();
      case Code::kFence:
        builder.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
        return;
      default:
        return define(value, result(value));
    }
  }

  CpuLevel level_;
  std::vector<Lanes> lanes_;
  absl::flat_hash_map<ir::Value, Bundle> bundles_;
  std::vector<Forms> values_;
  llvm::DenseMap<ir::Value, llvm::AllocaInst*> variables_;
  std::vector<Value*> arguments_;
  Value* block_ = nullptr;
  Value* spare_ = nullptr;
  Value* zeros_ = nullptr;
};

}  // namespace

void emit_for_cpu(const ir::Kernel& kernel, CpuLevel level, llvm::Module& module) {
  CpuEmitter(kernel, level, module).emit_function();
}

}  // namespace braze::codegen
