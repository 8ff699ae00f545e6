// Tensors from host data, and from nothing.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

#include "braze/tensor.h"

namespace braze {
namespace detail {

// Copies `count` elements, which must fill the shape.
Tensor upload(const void* elements, size_t count, DType dtype, const Shape& shape, Device device,
              Location location);
size_t element_count(const Shape& shape, Location location);
Tensor arange(double start, double stop, double step, DType dtype, Device device,
              Location location);
// Any integer, where Int stops at the largest i64.
struct WideInt {
  template <Integer T>
  WideInt(T number) : bits(static_cast<uint64_t>(number)), is_unsigned(std::is_unsigned_v<T>) {}
  WideInt(Int number) : WideInt(number.value) {}
  uint64_t bits;
  bool is_unsigned;
};
Tensor arange_of_integers(WideInt start, WideInt stop, WideInt step, DType dtype, Device device,
                          Location location);

// The first list at each depth gives that axis its extent, and any other must have the same.
void add_extent(std::vector<int64_t>& extents, size_t depth, size_t length, Location location);
template <AnyNumber V, class T>
void flatten_braces(std::initializer_list<T> list, size_t depth, std::vector<int64_t>& extents,
                    std::vector<V>& values, Location location) {
  add_extent(extents, depth, list.size(), location);
  for (const T& item : list) {
    if constexpr (AnyNumber<T>) {
      values.push_back(item);
    } else {
      flatten_braces(item, depth + 1, extents, values, location);
    }
  }
}
template <AnyNumber V, class T>
Tensor upload_braces(std::initializer_list<T> lists, Device device, Location location) {
  std::vector<int64_t> extents;
  std::vector<Element<V>> values;
  flatten_braces(lists, 0, extents, values, location);
  return upload(values.data(), values.size(), dtype_of<V>(), extents, device, location);
}

}  // namespace detail

// These copy their data. The dtype is V's.
template <detail::AnyNumber V>
[[nodiscard]] Tensor asarray(const V* data, const Shape& shape, Device device = default_device(),
                             Location location = Location::current()) {
  const size_t count = detail::element_count(shape, location);
  if constexpr (sizeof(V) != sizeof(detail::Element<V>)) {
    const std::vector<detail::Element<V>> narrowed(data, data == nullptr ? data : data + count);
    return detail::upload(narrowed.data(), count, detail::dtype_of<V>(), shape, device, location);
  } else {
    return detail::upload(data, count, detail::dtype_of<V>(), shape, device, location);
  }
}
template <detail::AnyNumber V>
[[nodiscard]] Tensor asarray(const std::vector<V>& values, const Shape& shape,
                             Device device = default_device(),
                             Location location = Location::current()) {
  if constexpr (std::same_as<V, detail::Element<V>>) {
    return detail::upload(values.data(), values.size(), detail::dtype_of<V>(), shape, device,
                          location);
  } else {
    const std::vector<detail::Element<V>> elements(values.begin(), values.end());
    return detail::upload(elements.data(), elements.size(), detail::dtype_of<V>(), shape, device,
                          location);
  }
}
template <detail::AnyNumber V>
[[nodiscard]] Tensor asarray(const std::vector<V>& values, Device device = default_device(),
                             Location location = Location::current()) {
  return asarray(values, Shape{values.size()}, device, location);
}
template <detail::AnyNumber V>
[[nodiscard]] Tensor asarray(std::initializer_list<V> values, const Shape& shape,
                             Device device = default_device(),
                             Location location = Location::current()) {
  return asarray(std::vector<V>(values), shape, device, location);
}
template <detail::AnyNumber V>
[[nodiscard]] Tensor asarray(std::initializer_list<V> values, Device device = default_device(),
                             Location location = Location::current()) {
  return asarray(std::vector<V>(values), device, location);
}
// Each level of braces is an axis: asarray({{1, 2}, {3, 4}}). V can only be deduced, so that
// asarray<float>({}) is a vector.
template <int&..., detail::AnyNumber V>
[[nodiscard]] Tensor asarray(std::initializer_list<std::initializer_list<V>> lists,
                             Device device = default_device(),
                             Location location = Location::current()) {
  return detail::upload_braces<V>(lists, device, location);
}
template <int&..., detail::AnyNumber V>
[[nodiscard]] Tensor asarray(
    std::initializer_list<std::initializer_list<std::initializer_list<V>>> lists,
    Device device = default_device(), Location location = Location::current()) {
  return detail::upload_braces<V>(lists, device, location);
}
template <int&..., detail::AnyNumber V>
[[nodiscard]] Tensor asarray(
    std::initializer_list<std::initializer_list<std::initializer_list<std::initializer_list<V>>>>
        lists,
    Device device = default_device(), Location location = Location::current()) {
  return detail::upload_braces<V>(lists, device, location);
}

// These take no memory until they are evaluated.
[[nodiscard]] Tensor zeros(const Shape& shape, DType dtype = default_float(),
                           Device device = default_device(),
                           Location location = Location::current());
[[nodiscard]] Tensor ones(const Shape& shape, DType dtype = default_float(),
                          Device device = default_device(),
                          Location location = Location::current());
// With no dtype, a scalar gives bool, i64 or the default float, and a tensor its own. A tensor is
// broadcast, and stays on its device.
[[nodiscard]] Tensor full(const Shape& shape, Operand value, std::optional<DType> dtype = {},
                          Device device = default_device());
[[nodiscard]] Tensor eye(int64_t n, DType dtype = default_float(), Device device = default_device(),
                         Location location = Location::current());
// Ones where the column less the row is `diagonal`.
[[nodiscard]] Tensor eye(Int rows, Int columns, DType dtype = default_float(),
                         Device device = default_device(), Location location = Location::current());
[[nodiscard]] Tensor eye(Int rows, Int columns, Int diagonal, DType dtype = default_float(),
                         Device device = default_device(), Location location = Location::current());
// No tensor is ever uninitialised: this is zeros.
[[nodiscard]] Tensor empty(const Shape& shape, DType dtype = default_float(),
                           Device device = default_device(),
                           Location location = Location::current());

// With the shape, the device and by default the dtype of `x`.
[[nodiscard]] Tensor zeros_like(Input x, std::optional<DType> dtype = {});
[[nodiscard]] Tensor ones_like(Input x, std::optional<DType> dtype = {});
[[nodiscard]] Tensor empty_like(Input x, std::optional<DType> dtype = {});
[[nodiscard]] Tensor full_like(Input x, Operand value, std::optional<DType> dtype = {});

// start, start + step, ... up to but not including stop.
[[nodiscard]] Tensor arange(Int stop, DType dtype = DType::i64, Device device = default_device(),
                            Location location = Location::current());
[[nodiscard]] Tensor arange(Int start, Int stop, DType dtype = DType::i64,
                            Device device = default_device(),
                            Location location = Location::current());
[[nodiscard]] Tensor arange(Int start, Int stop, Int step, DType dtype = DType::i64,
                            Device device = default_device(),
                            Location location = Location::current());
template <Integer Start, Integer Stop>
[[nodiscard]] Tensor arange(Start start, Stop stop, DType dtype = DType::i64,
                            Device device = default_device(),
                            Location location = Location::current()) {
  return detail::arange_of_integers(start, stop, 1, dtype, device, location);
}
template <Integer Start, Integer Stop, Integer Step>
[[nodiscard]] Tensor arange(Start start, Stop stop, Step step, DType dtype = DType::i64,
                            Device device = default_device(),
                            Location location = Location::current()) {
  return detail::arange_of_integers(start, stop, step, dtype, device, location);
}
template <Number Start, Number Stop, Number Step>
  requires std::floating_point<std::common_type_t<Start, Stop, Step>>
[[nodiscard]] Tensor arange(Start start, Stop stop, Step step, DType dtype = default_float(),
                            Device device = default_device(),
                            Location location = Location::current()) {
  return detail::arange(static_cast<double>(start), static_cast<double>(stop),
                        static_cast<double>(step), dtype, device, location);
}
template <Number Start, Number Stop>
  requires std::floating_point<std::common_type_t<Start, Stop>>
[[nodiscard]] Tensor arange(Start start, Stop stop, DType dtype = default_float(),
                            Device device = default_device(),
                            Location location = Location::current()) {
  return arange(start, stop, 1, dtype, device, location);
}

// `count` evenly spaced values. The last is `stop`, unless Endpoint::no is given.
enum class Endpoint { no, yes };
[[nodiscard]] Tensor linspace(double start, double stop, Int count, DType dtype = default_float(),
                              Device device = default_device(),
                              Location location = Location::current());
[[nodiscard]] Tensor linspace(double start, double stop, Int count, Endpoint endpoint,
                              DType dtype = default_float(), Device device = default_device(),
                              Location location = Location::current());

// Each vector, broadcast along its own axis of a grid. GridOrder::xy swaps the first two axes.
enum class GridOrder { xy, ij };
[[nodiscard]] Tensors meshgrid(const Tensors& vectors, GridOrder order = GridOrder::xy,
                               Location location = Location::current());

// Each matrix, with zeros above (tril) or below (triu) the diagonal. Positive diagonals are higher.
[[nodiscard]] Tensor tril(Input x, int64_t diagonal = 0);
[[nodiscard]] Tensor triu(Input x, int64_t diagonal = 0);

}  // namespace braze
