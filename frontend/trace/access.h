// The friend of every public type, through which the library reaches their private parts.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "braze/tensor.h"

namespace braze::detail {

struct Access {
  static Node* pointer(const Tensor& tensor) { return tensor.node_; }
  static Node* release(Tensor& tensor) { return std::exchange(tensor.node_, nullptr); }
  static Tensor adopt(Node* node) {
    Tensor tensor;
    tensor.node_ = node;
    return tensor;
  }

  using DeviceKind = Device::Kind;
  static Device device(DeviceKind kind, int ordinal) { return {kind, ordinal}; }
  static DeviceKind kind(Device device) { return device.kind_; }
  static int ordinal(Device device) { return device.ordinal_; }
  static int64_t* allocate(Shape& shape, size_t rank) { return shape.allocate(rank); }
  static const Shape* listed(const Axes& axes) { return axes.every_ ? nullptr : &axes.listed_; }

  // Arguments are passed by value, so their handles can be moved from.
  static Tensor& tensor(Input& input) { return input.tensor_; }
  static Tensor& tensor(Operand& operand) { return operand.tensor_; }
  static const Tensor& tensor(const Operand& operand) { return operand.tensor_; }
  static Location location(const Operand& operand) { return operand.location_; }
  static std::optional<DType> scalar_dtype(const Operand& operand) { return operand.scalar_dtype_; }
  static uint64_t bits(const Operand& operand) { return operand.bits_; }
  static double imaginary(const Operand& operand) { return operand.imaginary_; }

  using IndexKind = Index::Kind;
  static IndexKind kind(const Index& index) { return index.kind_; }
  static const Slice& slice(const Index& index) { return index.slice_; }
  static const Tensor& tensor(const Index& index) { return index.tensor_; }
  static Location location(const Index& index) { return index.location_; }

  // For the private parts of types that only one file looks into.
  template <class T>
  static auto& contents(T& object) {
    return object.contents_;
  }
  template <class T>
  using ContentsOf = typename T::Contents;
  template <class T>
  static T with_contents(const ContentsOf<T>* contents) {
    T object;
    object.contents_ = contents;
    return object;
  }
};

}  // namespace braze::detail

namespace braze::frontend {
using detail::Access;
}  // namespace braze::frontend
