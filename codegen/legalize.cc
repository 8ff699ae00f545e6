#include "codegen/legalize.h"

#include "ir/kernel_structure.h"

namespace braze::codegen {
namespace {

using ir::Code;
using ir::DType;
using ir::Instruction;
using ir::kNoValue;
using ir::Op;
using ir::Value;

// Below this, an addend's subnormal neighbours can change the sum.
constexpr double kLeastHardwareAddend = 0x1p-100;

// Whether it moves several elements that are narrower than a register.
bool moves_words(const Instruction& access) {
  return access.width > 1 && byte_size(access.dtype) < 4;
}

Instruction as_words(Instruction access) {
  const int bytes = access.width * byte_size(access.dtype);
  access.dtype = bytes == 2 ? DType::kU16 : DType::kU32;
  access.width = std::max(bytes / 4, 1);
  return access;
}

// Instructions stay in their order, and each one's replacement takes its place.
class Legalizer {
 public:
  Legalizer(const ir::Kernel& kernel, const ir::Target& target)
      : old_(kernel),
        has_(target.instructions),
        warp_size_(kernel.warp_size > 0 ? kernel.warp_size : target.warp_size),
        has_warps_(has_.shuffles && warp_size_ == target.warp_size),
        kernel_(kernel),
        values_(kernel.body.size()) {
    kernel_.body.clear();
    kernel_.names.clear();
    kernel_.is_legalised = true;
  }

  ir::Kernel run() && {
    if (old_.batch > 0 && has_.indexed_arguments) choose_part();
    for (size_t value = 0; value < old_.body.size(); ++value) {
      values_[value] = replace(old_.body[value]);
    }
    for (const auto& [value, name] : old_.names) kernel_.names.emplace_back(values_[value], name);
    return std::move(kernel_);
  }

 private:
  [[nodiscard]] DType dtype(Value value) const { return kernel_.body[value].dtype; }

  Value emit(Instruction instruction) {
    kernel_.body.push_back(std::move(instruction));
    return static_cast<Value>(kernel_.body.size()) - 1;
  }
  Value emit(Code code, DType type, std::initializer_list<Value> operands = {}) {
    return emit({.code = code, .dtype = type, .operands = operands});
  }
  Value number(DType type, double value) {
    return emit({.dtype = type, .immediate = static_cast<int64_t>(ir::from_double(value, type))});
  }
  Value compute(Op op, DType type, absl::InlinedVector<Value, 4> operands) {
    return emit({.code = Code::kCompute, .dtype = type, .op = op, .operands = std::move(operands)});
  }
  Value binary(Op op, Value a, Value b) {
    return compute(op, is_comparison(op) ? DType::kBool : dtype(a), {a, b});
  }
  Value with_number(Op op, Value a, double b) {
    return b == 0 ? a : binary(op, a, number(dtype(a), b));
  }
  Value convert(Op op, Value value, DType to) {
    return dtype(value) == to ? value : compute(op, to, {value});
  }
  Value both(Value mask, Value condition) {
    return mask == kNoValue ? condition : binary(Op::kAnd, mask, condition);
  }

  void choose_part() {
    const Value block = emit(Code::kBlock, DType::kI32);
    const auto first_block = [&](Value part) {
      return emit(Code::kFirstBlock, DType::kI32, {part});
    };
    const auto index = [&](Op op, Value a, Value b) {
      return emit({.code = Code::kCompute, .op = op, .no_wrap = true, .operands = {a, b}});
    };
    part_ = number(DType::kI32, 0);
    for (int step = old_.batch / 2; step > 0; step /= 2) {
      const Value distance = number(DType::kI32, step);
      const Value later = 2 * step == old_.batch ? distance : index(Op::kAdd, part_, distance);
      const Value has_started = binary(Op::kLessEqual, first_block(later), block);
      part_ = compute(Op::kSelect, DType::kI32, {has_started, later, part_});
    }
    emit(Code::kSelectPart, DType::kI32, {part_});
    block_ = index(Op::kSubtract, block, first_block(part_));
    kernel_.names = {{part_, "part"}, {block_, "block_of_part"}};
  }

  Value extreme(Op op, Value a, Value b) {
    const DType type = dtype(a);
    if (type == DType::kF32 && has_.nan_keeping_extremes) return binary(op, a, b);
    const Value either_is_nan =
        binary(Op::kOr, binary(Op::kNotEqual, a, a), binary(Op::kNotEqual, b, b));
    const Value nan = binary(Op::kAdd, a, b);
    const Value of_numbers =
        emit({.code = Code::kExtremeNumber, .dtype = type, .op = op, .operands = {a, b}});
    return compute(Op::kSelect, type, {either_is_nan, nan, of_numbers});
  }

  Value pack_halves(Value low, Value high, DType half) {
    return emit({.code = Code::kPackHalves,
                 .dtype = DType::kU32,
                 .immediate = static_cast<int64_t>(half),
                 .operands = {low, high}});
  }

  // The low bits of a word.
  Value element_of(Value word, DType type) {
    const Value bits = convert(Op::kCast, word, ir::unsigned_dtype(byte_size(type)));
    return convert(type == DType::kBool ? Op::kCast : Op::kBitcast, bits, type);
  }

  Value round_to_bf16(Value x) {
    if (has_.packs_halves) {
      return element_of(pack_halves(x, number(DType::kF32, 0), DType::kBF16), DType::kBF16);
    }
    constexpr int kNan = 0x7fff;
    constexpr int kBelowHalfway = 0x7fff;
    const Value bits = convert(Op::kBitcast, x, DType::kU32);
    const Value is_odd = with_number(Op::kAnd, with_number(Op::kShiftRight, bits, 16), 1);
    const Value raised = binary(Op::kAdd, with_number(Op::kAdd, bits, kBelowHalfway), is_odd);
    const Value nearest = with_number(Op::kShiftRight, raised, 16);
    const Value is_nan = binary(Op::kNotEqual, x, x);
    return element_of(
        compute(Op::kSelect, DType::kU32, {is_nan, number(DType::kU32, kNan), nearest}),
        DType::kBF16);
  }

  // `lane` is an instruction of the old kernel.
  Value extract(const Instruction& lane) {
    const int bytes = byte_size(lane.dtype);
    Value word = values_[lane.operands[0]];
    const int per_word = byte_size(dtype(word)) / bytes;
    if (kernel_.body[word].width > 1) {
      word = emit({.code = Code::kLane,
                   .dtype = dtype(word),
                   .immediate = lane.immediate / per_word,
                   .operands = {word}});
    }
    const auto shift = static_cast<double>(lane.immediate % per_word * 8 * bytes);
    return element_of(with_number(Op::kShiftRight, word, shift), lane.dtype);
  }

  // `elements` are values of the old kernel, the lowest first.
  Value pack(absl::Span<const Value> elements, DType word_type) {
    const DType type = old_.body[elements[0]].dtype;
    const auto is_rounded = [&](Value value) {
      return old_.body[value].code == Code::kCompute && old_.body[value].op == Op::kCast;
    };
    if (is_half(type) && has_.packs_halves && std::ranges::all_of(elements, is_rounded)) {
      const auto unrounded = [&](int i) { return values_[old_.body[elements[i]].operands[0]]; };
      return pack_halves(unrounded(0), unrounded(1), type);
    }
    Value word = kNoValue;
    for (size_t i = 0; i < elements.size(); ++i) {
      Value bits = values_[elements[i]];
      if (type != DType::kBool)
        bits = convert(Op::kBitcast, bits, ir::unsigned_dtype(byte_size(type)));
      bits = with_number(Op::kShiftLeft, convert(Op::kCast, bits, DType::kU32),
                         8.0 * static_cast<double>(i) * byte_size(type));
      word = i == 0 ? bits : binary(Op::kOr, word, bits);
    }
    return convert(Op::kCast, word, word_type);
  }

  Value store_words(const Instruction& old, const Instruction& translated) {
    Instruction store = as_words(translated);
    store.operands.resize(2);
    const size_t per_word = old.width / store.width;
    for (size_t first = 2; first < old.operands.size(); first += per_word) {
      store.operands.push_back(pack({&old.operands[first], per_word}, store.dtype));
    }
    return emit(std::move(store));
  }

  // Does the atomic `update` where `mask` holds. Gives the old value there, and `otherwise`
  // elsewhere.
  Value compare_and_swap(const Instruction& update, Value mask, Value otherwise) {
    const DType word = ir::unsigned_dtype(byte_size(update.dtype));
    const auto access = [&](Code code, std::initializer_list<Value> values) {
      Instruction instruction = update;
      instruction.code = code;
      instruction.dtype = word;
      if (update.space != ir::Space::kShared) instruction.space = ir::Space::kCoherent;
      instruction.operands = {update.operands[0], kNoValue};
      instruction.operands.insert(instruction.operands.end(), values);
      return emit(std::move(instruction));
    };
    const Value result = emit(Code::kVariable, update.dtype, {otherwise});
    if (mask != kNoValue) emit(Code::kIf, DType::kI32, {mask});
    // Shared memory has no coherent load, so there a swap that changes nothing reads it.
    const Value zero = update.space == ir::Space::kShared ? number(word, 0) : kNoValue;
    const Value guess =
        zero == kNoValue ? access(Code::kLoad, {}) : access(Code::kCompareSwap, {zero, zero});
    const Value latest = emit(Code::kVariable, word, {guess});
    emit(Code::kLoop, DType::kI32);
    const Value seen = emit(Code::kRead, word, {latest});
    const Value old = convert(Op::kBitcast, seen, update.dtype);
    const Value updated = update.op == Op::kAdd || !is_float(update.dtype)
                              ? binary(update.op, old, update.operands[2])
                              : extreme(update.op, old, update.operands[2]);
    const Value wanted = convert(Op::kBitcast, updated, word);
    emit(Code::kBreakIf, DType::kI32, {binary(Op::kEqual, wanted, seen)});
    const Value found = access(Code::kCompareSwap, {seen, wanted});
    const Value is_done = binary(Op::kEqual, found, seen);
    emit(Code::kWrite, word, {latest, found});
    emit(Code::kBreakIf, DType::kI32, {is_done});
    emit(Code::kEnd, DType::kI32);
    emit(Code::kWrite, update.dtype,
         {result, convert(Op::kBitcast, emit(Code::kRead, word, {latest}), update.dtype)});
    if (mask != kNoValue) emit(Code::kEnd, DType::kI32);
    return emit(Code::kRead, update.dtype, {result});
  }

  Value float_atomic(Instruction update) {
    const Value mask = update.operands[1];
    if (update.op != Op::kAdd || !has_.all_atomics)
      return compare_and_swap(update, mask, number(update.dtype, 0));
    if (update.dtype != DType::kF32 || !has_.atomic_add_flushes ||
        update.space == ir::Space::kShared)
      return emit(std::move(update));
    const Value least = number(DType::kF32, kLeastHardwareAddend);
    const Value is_large =
        binary(Op::kLessEqual, least, compute(Op::kAbs, DType::kF32, {update.operands[2]}));
    update.operands[1] = both(mask, is_large);
    const Value by_hardware = emit(update);
    return compare_and_swap(update, both(mask, compute(Op::kNot, DType::kBool, {is_large})),
                            by_hardware);
  }

  Value exchange_through_memory(const Instruction& shuffle) {
    const bool is_wide = byte_size(shuffle.dtype) == 8;
    const DType word = is_wide ? DType::kU64 : DType::kU32;
    int32_t& array = exchanges_[is_wide ? 1 : 0];
    if (array < 0) {
      array = static_cast<int32_t>(kernel_.shared.size());
      kernel_.shared.push_back({"exchange", word, kernel_.threads});
    }
    const auto access = [&](Code code, absl::InlinedVector<Value, 4> operands) {
      return emit({.code = code,
                   .dtype = word,
                   .space = ir::Space::kShared,
                   .target = array,
                   .operands = std::move(operands)});
    };
    const Op conversion = is_float(shuffle.dtype) || is_wide ? Op::kBitcast : Op::kCast;
    const Value thread = emit(Code::kThread, DType::kI32);
    const Value given = number(DType::kI32, static_cast<double>(shuffle.immediate));
    const Value lane = with_number(Op::kAnd, thread, warp_size_ - 1);
    const Value source = shuffle.code == Code::kShuffleXor ? binary(Op::kXor, thread, given)
                         : shuffle.code == Code::kShuffleFrom
                             ? binary(Op::kOr, binary(Op::kXor, thread, lane), given)
                             : compute(Op::kSelect, DType::kI32,
                                       {binary(Op::kLess, lane, given), thread,
                                        binary(Op::kSubtract, thread, given)});
    access(Code::kStore, {thread, kNoValue, convert(conversion, shuffle.operands[0], word)});
    emit(Code::kBarrier, DType::kI32);
    const Value received = access(Code::kLoad, {source, kNoValue});
    emit(Code::kBarrier, DType::kI32);
    return convert(conversion, received, shuffle.dtype);
  }

  Value replace(const Instruction& old) {
    Instruction now = old;
    for (Value& operand : now.operands) {
      if (operand != kNoValue) operand = values_[operand];
    }
    const Code code = old.code;
    if (code == Code::kBlock && block_ != kNoValue) return block_;
    if (code == Code::kPart && old_.batch == 0) return number(DType::kI32, 0);
    if (code == Code::kPart && part_ != kNoValue) return part_;
    if (code == Code::kWarpBarrier && !has_warps_) return emit(Code::kBarrier, DType::kI32);
    if (ir::is_exchange(code) && !has_warps_) return exchange_through_memory(now);
    if (code == Code::kLoad && moves_words(old)) return emit(as_words(std::move(now)));
    if (code == Code::kLane && moves_words(old_.body[old.operands[0]])) return extract(old);
    if (code == Code::kStore && moves_words(old)) return store_words(old, now);
    if (code == Code::kAtomic && is_float(old.dtype)) return float_atomic(std::move(now));
    if (code == Code::kAtomic && !has_.all_atomics && old.op != Op::kAdd &&
        byte_size(old.dtype) == 8)
      return compare_and_swap(now, now.operands[1], number(old.dtype, 0));
    if (code == Code::kCompute && is_float(old.dtype)) {
      if (old.op == Op::kMaximum || old.op == Op::kMinimum) {
        return extreme(old.op, now.operands[0], now.operands[1]);
      }
      if (old.op == Op::kCast && old.dtype == DType::kBF16) return round_to_bf16(now.operands[0]);
    }
    return emit(std::move(now));
  }

  const ir::Kernel& old_;
  const ir::Instructions& has_;
  int warp_size_;
  bool has_warps_;
  ir::Kernel kernel_;
  std::vector<Value> values_;  // by old value
  Value part_ = kNoValue;
  Value block_ = kNoValue;
  std::array<int32_t, 2> exchanges_ = {-1, -1};  // the shared arrays of 32 and of 64 bits
};

}  // namespace

ir::Kernel legalize(const ir::Kernel& kernel, const ir::Target& target) {
  return Legalizer(kernel, target).run();
}

}  // namespace braze::codegen
