// Element types.
#pragma once

#include <concepts>
#include <iosfwd>
#include <type_traits>

namespace braze {

template <class T>
concept Number = std::is_arithmetic_v<T>;
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

enum class DType {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  f8e4m3,  // PyTorch's float8_e4m3fn. It has no infinity, so what is too large becomes 448.
  f8e5m2,
  c64,  // a real and an imaginary part, each an f32
  c128
};

// Opt in with `using namespace braze::dtypes`: programs often have their own f32 and u8.
namespace dtypes {
using enum DType;
}

std::ostream& operator<<(std::ostream& out, DType dtype);

// f32, unless this thread is within a ScopedOption(DefaultFloat::f64).
[[nodiscard]] DType default_float();

namespace detail {

// The library's way into the private parts of the public types.
struct Access;

// std::complex<float> and std::complex<double>, without the cost of their header.
template <class T>
concept ComplexNumber = std::floating_point<typename T::value_type> &&
                        sizeof(T) == 2 * sizeof(typename T::value_type) && sizeof(T) <= 16 &&
                        requires(const T& z) { z.real() + z.imag(); };
template <class T>
concept AnyNumber = Number<T> || ComplexNumber<T>;

template <ComplexNumber V>
consteval DType dtype_of() {
  return sizeof(V) == 8 ? DType::c64 : DType::c128;
}
// The dtype that holds a C++ type. A long double travels as a double.
template <Number V>
consteval DType dtype_of() {
  if (std::same_as<std::remove_cv_t<V>, bool>) return DType::boolean;
  if (std::floating_point<V>) return sizeof(V) == 4 ? DType::f32 : DType::f64;
  if (sizeof(V) == 1) return std::is_signed_v<V> ? DType::i8 : DType::u8;
  if (sizeof(V) == 2) return std::is_signed_v<V> ? DType::i16 : DType::u16;
  if (sizeof(V) == 4) return std::is_signed_v<V> ? DType::i32 : DType::u32;
  return std::is_signed_v<V> ? DType::i64 : DType::u64;
}

// The C++ type whose bytes are an element of dtype_of<V>(), and that a std::vector does not pack.
template <AnyNumber V>
using Element = std::conditional_t<
    std::same_as<V, bool>, unsigned char,
    std::conditional_t<(Number<V> && sizeof(V) > 8),
                       std::conditional_t<std::floating_point<V>, double, long long>, V>>;

}  // namespace detail
}  // namespace braze
