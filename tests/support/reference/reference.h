// A slow interpreter of graphs that shares no code with lowering: the judge of every value test.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "ir/graph.h"

namespace braze::test {

// A value on the host, in row-major order.
struct Array {
  ir::Type type;
  std::vector<ir::Bits> elements;
  std::vector<ir::Bits> imaginary;  // if it is complex, and `elements` then has the real parts

  static Array from_bytes(const ir::Type& type, const void* data);
  [[nodiscard]] std::vector<uint8_t> bytes() const;
};

// One element as the reference computes it, with the freedom that a device has.
struct Element {
  ir::Bits bits = 0;
  // How far a right answer may lie from `bits`. It is 0 after exact operations, which must give
  // these bits; maths functions and reordered sums add to it. It is infinite where anything is
  // right, as for a comparison of two values that are closer than their errors.
  double error = 0;
  bool faulty = false;  // depends on an index that is out of range
};

struct Expected {
  ir::Type type;
  std::vector<Element> elements;
  // Some operation that this value reads has an index out of range. A device may report that even
  // if no element is `faulty`, and must if one is.
  bool may_fault = false;
  std::vector<Element> imaginary;  // as in an Array

  [[nodiscard]] bool must_fault() const;
  [[nodiscard]] int64_t unbounded() const;  // elements for which any value is right
  [[nodiscard]] Array array() const;
};

// The outputs of a verified graph. `parameters` are by number.
std::vector<Expected> interpret(const ir::Graph& traced, absl::Span<const Array> parameters);

// Empty if `actual` is a right answer, else the first few differences. All NaNs count as equal.
std::string differences(const Array& actual, const Expected& expected);
// The same, where only equal bits are right.
std::string differences(const Array& actual, const Array& expected);

}  // namespace braze::test
