// Index expressions as instructions, and the memory accesses that use them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "codegen/lower/builder.h"
#include "ir/index.h"
#include "ir/views.h"

namespace braze::codegen {

using ir::Index;

// A kernel argument or a shared array.
struct Memory {
  int target = 0;
  DType dtype = DType::kF32;
  ir::Space space = ir::Space::kGlobal;
  int width = 1;       // the most elements that one aligned access may cover
  int neighbours = 1;  // accesses within so many elements share a base, even if they are narrow
};

struct Write {
  Index index;
  Value mask;
  Value value;
};

class Addressing {
 public:
  Addressing(Builder& builder, DType index_type) : b_(builder), type_(index_type) {}

  ir::IndexPool& pool() { return pool_; }
  [[nodiscard]] DType index_type() const { return type_; }
  // Whether some index passes the index type, so that the kernel needs a wider one.
  [[nodiscard]] bool overflowed() const { return overflowed_; }
  void must_hold(int64_t magnitude);

  // From here on a stride of 2 is written into the kernel, so that a CPU's lanes are seen to take
  // neighbouring pairs.
  void expect_pairs() { expects_pairs_ = true; }

  // For a kernel that is written for its lengths anyway. Compilers then find the quickest division.
  void write_divisors_up_to(int64_t largest) { largest_written_divisor_ = largest; }

  Value literal(int64_t value) { return b_.integer(type_, value); }
  Value size(std::string_view name, int64_t value);

  // The quotient and the remainder of a value that is not negative, by a divisor above 1.
  std::pair<Value, Value> split(Value value, int64_t divisor);

  // An atom for `value`, which is a multiple of `multiple` below `extent` wherever it is not
  // masked.
  Index bind(Value value, int64_t extent, int64_t multiple = 1);
  Value emit(Index index);
  // Nothing if the bounds never hold, and kNoValue if they always do.
  std::optional<Value> test(absl::Span<const ir::Bound> bounds);

  // Reads the whole aligned word, so that neighbours share one load. `memory` does not change
  // while the value is in use.
  Value load(const Memory& memory, Index index, Value mask, bool strays = false);
  // Writes to neighbours under one mask become wide stores.
  void store(const Memory& memory, absl::Span<const Write> writes);

  // Single accesses that stay in order.
  Value load_now(const Memory& memory, Value index, int64_t immediate, Value mask = kNoValue);
  void store_now(const Memory& memory, Value index, int64_t immediate, Value mask, Value value);
  // The same for neighbours, which are aligned to their whole size, or to 16 bytes.
  std::vector<Value> load_run(const Memory& memory, Value index, int64_t immediate, int count,
                              Value mask);
  void store_run(const Memory& memory, Value index, int64_t immediate,
                 absl::Span<const Value> values, Value mask);
  Value atomic(const Memory& memory, Op op, Value index, Value mask, Value value);

 private:
  // index = base + immediate, where base is a multiple of `width`.
  struct Address {
    Value base;
    int64_t immediate;
    int width;
  };
  Address address(const Memory& memory, Index index);
  Value emit(const ir::Sum& sum);
  Value emit(const ir::Atom& atom);
  Value divide(Value value, int64_t divisor);
  Value is_negative(Index index, int64_t shift, bool wanted);

  Builder& b_;
  DType type_;
  ir::IndexPool pool_;
  absl::flat_hash_map<ir::Atom, Value> digits_;
  bool overflowed_ = false;
  bool expects_pairs_ = false;
  int64_t largest_written_divisor_ = 0;
};

}  // namespace braze::codegen
