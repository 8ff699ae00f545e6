#include "codegen/cpu/memory.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>

#include "codegen/cpu/imports.h"

namespace braze::codegen {

using ir::Code;
using ir::DType;
using ir::Instruction;
using llvm::Value;

void CpuMemory::load_arguments(Value* words) {
  for (const ir::Argument& argument : kernel.arguments) {
    Value* word = builder.CreateConstGEP1_64(builder.getInt64Ty(), words, arguments.size());
    arguments.push_back(
        argument.kind == ir::Argument::Kind::kScalar
            ? from_memory(builder.CreateLoad(element_type(argument.dtype), word, argument.name),
                          argument.dtype)
            : builder.CreateLoad(builder.getPtrTy(), word, argument.name));
  }
  for (const ir::SharedArray& array : kernel.shared) {
    constexpr int kCacheLine = 64;
    llvm::AllocaInst* slot =
        stack_slot(llvm::ArrayType::get(element_type(array.dtype), array.elements));
    slot->setAlignment(llvm::Align(kCacheLine));
    shared_arrays_.push_back(slot);
  }
}

llvm::Type* CpuMemory::vector_of(llvm::Type* element) {
  return llvm::FixedVectorType::get(element, kernel.threads);
}

Value* CpuMemory::splat(Value* scalar) { return builder.CreateVectorSplat(kernel.threads, scalar); }

Value* CpuMemory::first_lane(ir::Value value) {
  const Forms& forms = values_[value];
  return forms.first_lane != nullptr ? forms.first_lane
                                     : builder.CreateExtractElement(forms.vector, uint64_t{0});
}

Value* CpuMemory::vector(ir::Value value) {
  const Forms& forms = values_[value];
  return forms.vector != nullptr ? forms.vector : splat(forms.first_lane);
}

// A scalar if the mask is uniform, and null if there is none.
Value* CpuMemory::mask_of(const Instruction& access) {
  const ir::Value mask = access.operands[1];
  if (mask == ir::kNoValue) return nullptr;
  return lanes[mask].uniform() ? first_lane(mask) : vector(mask);
}

bool CpuMemory::varies(Value* mask) { return mask != nullptr && mask->getType()->isVectorTy(); }

Value* CpuMemory::mask_bits(Value* mask) {
  return builder.CreateBitCast(mask, builder.getIntNTy(kernel.threads));
}

// Room for a vector of any type.
llvm::Type* CpuMemory::spare_type() {
  return llvm::ArrayType::get(builder.getInt64Ty(), kernel.threads);
}

Value* CpuMemory::spare() {
  if (spare_ == nullptr) spare_ = stack_slot(spare_type());
  return spare_;
}

Value* CpuMemory::zeros() {
  if (zeros_ == nullptr) {
    zeros_ = new llvm::GlobalVariable(module, spare_type(), true, llvm::GlobalValue::PrivateLinkage,
                                      llvm::Constant::getNullValue(spare_type()), "zeros");
  }
  return zeros_;
}

// Points an access that is masked off at harmless memory, which is cheaper than a branch.
Value* CpuMemory::divert(const Instruction& access, Value* address, Value* mask) {
  if (mask == nullptr) return address;
  Value* harmless = access.code == Code::kLoad ? zeros() : spare();
  return builder.CreateSelect(mask, address,
                              address->getType()->isVectorTy() ? splat(harmless) : harmless);
}

Value* CpuMemory::address(const Instruction& access, Value* index, int64_t offset) {
  llvm::Type* element = element_type(access.dtype);
  Value* base = (access.space == ir::Space::kShared ? shared_arrays_ : arguments)[access.target];
  offset += access.immediate;
  if (index->getType()->isVectorTy()) {
    return builder.CreateGEP(element, builder.CreateConstGEP1_64(element, base, offset), index);
  }
  return builder.CreateConstGEP1_64(element, builder.CreateGEP(element, base, index), offset);
}

CpuMemory::Pattern CpuMemory::pattern(const Instruction& access) const {
  const Lanes& index = lanes[access.operands[0]];
  if (index.uniform()) return Pattern::kUniform;
  if (index.stride == 1) return Pattern::kForward;
  return index.stride == -1 && !index.may_wrap ? Pattern::kBackward : Pattern::kScattered;
}

// The lowest address of an access whose lanes are neighbours, or at neighbouring pairs.
Value* CpuMemory::run_address(const Instruction& access) {
  const int64_t stride = lanes[access.operands[0]].stride.value_or(0);
  return address(access, first_lane(access.operands[0]),
                 std::min<int64_t>(stride, 0) * (kernel.threads - 1));
}

// Between the order of lanes and the order of memory.
Value* CpuMemory::reorder(const Instruction& access, Value* value) {
  return lanes[access.operands[0]].stride.value_or(0) < 0 && varies(value)
             ? builder.CreateVectorReverse(value)
             : value;
}

// Branches on whether the mask is all true, as it is everywhere but at the end of a row.
void CpuMemory::by_fullness(Value* mask, llvm::function_ref<void()> full,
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

void CpuMemory::copy_lanes(Value* to, Value* from, Value* mask, DType dtype) {
  llvm::Type* pointer = builder.getPtrTy();
  llvm::Type* i64 = builder.getInt64Ty();
  builder.CreateCall(
      module.getOrInsertFunction(kCopyLanes, builder.getVoidTy(), pointer, pointer, i64, i64),
      {to, from, builder.CreateZExt(mask_bits(mask), i64), builder.getInt64(ir::byte_size(dtype))});
}

bool CpuMemory::has_masked_moves(DType dtype) const {
  return level == CpuLevel::kAvx512 || (level == CpuLevel::kAvx2 && ir::byte_size(dtype) >= 4);
}

llvm::Align CpuMemory::alignment(const Instruction& access) {
  return llvm::Align(ir::byte_size(access.dtype));
}

// Even with no active lane, the load takes hundreds of cycles if its page is not mapped.
Value* CpuMemory::load_masked(const Instruction& access, llvm::Type* type, Value* mask) {
  Value* zero = llvm::Constant::getNullValue(type);
  const auto masked = [&] {
    return builder.CreateMaskedLoad(type, run_address(access), alignment(access), mask, zero);
  };
  if (!access.strays) return masked();
  Value* result = stack_slot(type);
  builder.CreateStore(zero, result);
  open_if(builder.CreateOrReduce(mask));
  builder.CreateStore(masked(), result);
  close_region();
  return builder.CreateLoad(type, result);
}

Value* CpuMemory::load_run(const Instruction& access, Value* mask) {
  llvm::Type* type = vector_of(element_type(access.dtype));
  Value* from = run_address(access);
  const auto whole = [&](Value* at) {
    return builder.CreateAlignedLoad(type, at, alignment(access));
  };
  if (!varies(mask)) return whole(divert(access, from, mask));
  Value* zero = llvm::Constant::getNullValue(type);
  if (has_masked_moves(access.dtype)) return load_masked(access, type, mask);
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

void CpuMemory::store_run(const Instruction& access, Value* value, Value* mask) {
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
  if (level == CpuLevel::kAvx512) return masked();
  // Some processors take tens of cycles over the masked stores of AVX2.
  by_fullness(mask, [&] { whole(to); }, masked);
}

Value* CpuMemory::any(Value* mask) {
  return varies(mask) ? builder.CreateIsNotNull(mask_bits(mask)) : mask;
}

Value* CpuMemory::load_uniform(const Instruction& access, Value* mask) {
  Value* from = divert(access, address(access, first_lane(access.operands[0])), any(mask));
  Value* value = builder.CreateAlignedLoad(element_type(access.dtype), from, alignment(access),
                                           access.space == ir::Space::kCoherent);
  if (!varies(mask)) return value;
  return builder.CreateSelect(mask, splat(value),
                              llvm::Constant::getNullValue(vector_of(value->getType())));
}

void CpuMemory::store_uniform(const Instruction& access, Value* mask) {
  const ir::Value stored = access.operands[2];
  Value* value = first_lane(stored);
  if (varies(mask) && !lanes[stored].uniform()) {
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
std::pair<Value*, Value*> CpuMemory::scattered_addresses_and_mask(const Instruction& access,
                                                                  Value* mask) {
  Value* addresses = address(access, vector(access.operands[0]));
  if (mask == nullptr) return {addresses, nullptr};
  if (!varies(mask)) mask = splat(mask);
  if (level == CpuLevel::kAvx512 && ir::byte_size(access.dtype) >= 4) return {addresses, mask};
  return {divert(access, addresses, mask), nullptr};
}

// For the elements of the pairs that the lanes are at, in the order of memory.
Value* CpuMemory::mask_of_pairs(const Instruction& access, bool with_second) {
  Value* mask =
      access.operands[1] == ir::kNoValue ? splat(builder.getTrue()) : vector(access.operands[1]);
  mask = reorder(access, mask);
  return builder.CreateShuffleVector(mask, with_second ? mask : splat(builder.getFalse()),
                                     llvm::createInterleaveMask(kernel.threads, 2));
}

// The other element of the last pair may not exist.
Value* CpuMemory::load_of_pairs(const Instruction& access) {
  llvm::Type* type = llvm::FixedVectorType::get(element_type(access.dtype), 2 * kernel.threads);
  Value* pairs = load_masked(access, type, mask_of_pairs(access, /*with_second=*/false));
  return reorder(access,
                 builder.CreateShuffleVector(pairs, llvm::createStrideMask(0, 2, kernel.threads)));
}

Value* CpuMemory::gather(const Instruction& access, Value* mask) {
  llvm::Type* type = vector_of(element_type(access.dtype));
  const auto [addresses, active] = scattered_addresses_and_mask(access, mask);
  return builder.CreateMaskedGather(type, addresses, alignment(access), active,
                                    llvm::Constant::getNullValue(type));
}

// Testing whether the lanes are neighbours takes a fraction of a gather's time.
Value* CpuMemory::load_likely_run(const Instruction& access, Value* mask) {
  llvm::Type* type = vector_of(element_type(access.dtype));
  Value* indices = vector(access.operands[0]);
  Value* first = first_lane(access.operands[0]);
  Value* in_run = builder.CreateICmpEQ(
      indices, builder.CreateAdd(splat(first), builder.CreateStepVector(indices->getType())));
  if (mask != nullptr) in_run = builder.CreateAnd(in_run, varies(mask) ? mask : splat(mask));
  Value* result = stack_slot(type);
  by_fullness(
      in_run,
      [&] {
        builder.CreateStore(
            builder.CreateAlignedLoad(type, address(access, first), alignment(access)), result);
      },
      [&] { builder.CreateStore(gather(access, mask), result); });
  return builder.CreateLoad(type, result);
}

Value* CpuMemory::load(const Instruction& access) {
  const Lanes& index = lanes[access.operands[0]];
  if ((index.stride == 2 || (index.stride == -2 && !index.may_wrap)) &&
      has_masked_moves(access.dtype))
    return load_of_pairs(access);
  Value* mask = mask_of(access);
  if (pattern(access) == Pattern::kUniform) return load_uniform(access, mask);
  if (pattern(access) != Pattern::kScattered) {
    return reorder(access, load_run(access, reorder(access, mask)));
  }
  return likely_runs_[access.operands[0]] ? load_likely_run(access, mask) : gather(access, mask);
}

// How far evenly spaced lanes move in two steps of their loop, and for others 0. Their stride is
// too long for the processor's own prefetcher.
Value* CpuMemory::distance_ahead(Value* indices) {
  const auto offset_of = [&](int lane) {
    return builder.CreateSub(builder.CreateExtractElement(indices, lane),
                             builder.CreateExtractElement(indices, uint64_t{0}));
  };
  const auto strides = [&](int count) {
    return builder.CreateMul(offset_of(1), llvm::ConstantInt::get(offset_of(1)->getType(), count));
  };
  const int last = kernel.threads - 1;
  return builder.CreateSelect(builder.CreateICmpEQ(offset_of(last), strides(last)),
                              strides(2 * kernel.threads), strides(0));
}

void CpuMemory::prefetch(Value* at) {
  constexpr int kRead = 0;
  constexpr int kSecondLevel = 2;
  constexpr int kData = 1;
  builder.CreateIntrinsic(
      llvm::Intrinsic::prefetch, {at->getType()},
      {at, builder.getInt32(kRead), builder.getInt32(kSecondLevel), builder.getInt32(kData)});
}

void CpuMemory::load_bundle(const Bundle& bundle) {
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

void CpuMemory::store_bundle(const Bundle& bundle) {
  const Instruction& lowest = kernel.body[bundle[0]];
  std::vector<Value*> columns;
  for (const ir::Value store : bundle)
    columns.push_back(to_memory(vector(kernel.body[store].operands[2]), lowest.dtype));
  const std::vector<Value*> rows = interleave(builder, columns);
  if (lanes[lowest.operands[0]].stride == 2) {
    builder.CreateMaskedStore(llvm::concatenateVectors(builder, rows), run_address(lowest),
                              alignment(lowest), mask_of_pairs(lowest, /*with_second=*/true));
    return;
  }
  Value* mask = mask_of(lowest);
  const auto width = static_cast<int>(bundle.size());
  for (int lane = 0; lane < kernel.threads; ++lane) {
    Value* to = address(lowest, builder.CreateExtractElement(vector(lowest.operands[0]), lane));
    Value* row = builder.CreateShuffleVector(
        rows[lane * width / kernel.threads],
        llvm::createSequentialMask(lane * width % kernel.threads, width, 0));
    Value* active = varies(mask) ? builder.CreateExtractElement(mask, lane) : mask;
    builder.CreateAlignedStore(row, divert(lowest, to, active), alignment(lowest));
  }
}

void CpuMemory::store(ir::Value id) {
  if (const auto bundle = store_bundles_.find(id); bundle != store_bundles_.end()) {
    store_bundle(bundle->second);
    last_stored_ = bundle->second.back();
  }
  if (id <= last_stored_) return;
  const Instruction& access = kernel.body[id];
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

// Without a branch for each lane. Nothing reads the old values of a scatter, so this gives zeros.
Value* CpuMemory::update_in_turn(const Instruction& access) {
  Value* mask = access.operands[1] == ir::kNoValue ? nullptr : vector(access.operands[1]);
  if (mask != nullptr) open_if(builder.CreateIsNotNull(mask_bits(mask)));
  Value* addresses = divert(access, address(access, vector(access.operands[0])), mask);
  for (int lane = 0; lane < kernel.threads; ++lane) {
    atomic(access, builder.CreateExtractElement(addresses, lane),
           builder.CreateExtractElement(vector(access.operands[2]), lane));
  }
  if (mask != nullptr) close_region();
  return llvm::Constant::getNullValue(vector_of(element_type(access.dtype)));
}

// The lanes take turns, unless they are known to differ and no other core can interfere.
Value* CpuMemory::atomics(const Instruction& access) {
  if (access.space == ir::Space::kOwned && pattern(access) == Pattern::kForward) {
    Value* mask = mask_of(access);
    Value* old = load_run(access, mask);
    store_run(access, updated(access, old, vector(access.operands[2])), mask);
    return old;
  }
  if (access.space == ir::Space::kOwned) return update_in_turn(access);
  llvm::Type* type = vector_of(element_type(access.dtype));
  Value* olds = stack_slot(type);
  builder.CreateStore(llvm::Constant::getNullValue(type), olds);
  const bool masked = access.operands[1] != ir::kNoValue;
  Value* active = masked ? mask_bits(vector(access.operands[1])) : nullptr;
  if (masked) open_if(builder.CreateIsNotNull(active));
  Value* lane =
      open_for(builder.getInt32(0), builder.getInt32(kernel.threads), builder.getInt32(1));
  const auto own = [&](ir::Value operand) {
    return lanes[operand].uniform() ? first_lane(operand)
                                    : builder.CreateExtractElement(vector(operand), lane);
  };
  if (masked) {
    Value* rest = builder.CreateLShr(active, builder.CreateZExtOrTrunc(lane, active->getType()));
    open_if(builder.CreateTrunc(rest, builder.getInt1Ty()));
  }
  Value* at = address(access, own(access.operands[0]));
  Value* old = atomic(access, at, own(access.operands[2]));
  builder.CreateStore(builder.CreateInsertElement(builder.CreateLoad(type, olds), old, lane), olds);
  for (int open = masked ? 3 : 1; open > 0; --open) close_region();
  return builder.CreateLoad(type, olds);
}

void CpuMemory::define(ir::Value value, Value* result) {
  const std::optional<int64_t> stride = lanes[value].stride;
  Forms& forms = values_[value];
  (stride ? forms.first_lane : forms.vector) = result;
  if (!stride || *stride == 0) return;
  std::vector<llvm::Constant*> steps(kernel.threads);
  for (int lane = 0; lane < kernel.threads; ++lane) {
    steps[lane] = llvm::ConstantInt::getSigned(result->getType(), lane * *stride);
  }
  forms.vector = builder.CreateAdd(splat(result), llvm::ConstantVector::get(steps));
}

void CpuMemory::define_load(ir::Value value) {
  if (const auto bundle = bundles_.find(value); bundle != bundles_.end())
    load_bundle(bundle->second);
  const Instruction& access = kernel.body[value];
  if (values_[value].vector == nullptr) define(value, from_memory(load(access), access.dtype));
}

}  // namespace braze::codegen
