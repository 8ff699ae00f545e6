// The tensor handle, and the types that carry arguments to operations.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <new>
#include <optional>
#include <vector>

#include "braze/device.h"
#include "braze/dtype.h"
#include "braze/error.h"
#include "braze/shape.h"

namespace braze {

class Index;
class Operand;
namespace detail {
struct Node;
class IndexedPart;
}  // namespace detail

// A cheap handle on an immutable, possibly not yet computed, value. It has no operator bool, on
// purpose: with one, std::max(x, y) and std::find would compile and mislead.
class Tensor {
 public:
  Tensor() = default;  // empty: using it throws
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : node_(other.node_) { other.node_ = nullptr; }
  Tensor& operator=(Tensor&& other) & noexcept;
  Tensor& operator=(const Tensor& other) &;  // "&": x[0] = y is a compile error, not a no-op
  ~Tensor() {
    if (node_ != nullptr) release();
  }

  [[nodiscard]] const Shape& shape() const&;
  [[nodiscard]] Shape shape() const&&;
  [[nodiscard]] int64_t size() const;
  [[nodiscard]] int ndim() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;

  // NumPy's indexing: x[{slice(1, -1), newaxis, 0}]. A mask is evaluated once the result's shape is
  // needed, which for a reduction it is not.
  [[nodiscard]] Tensor operator[](Index index) const;
  [[nodiscard]] Tensor operator[](std::initializer_list<Index> indices) const;
  // NumPy's x[indices] = value. Rebinds this handle only. The last duplicate index wins.
  Tensor& set(std::initializer_list<Index> indices, Operand value) &;
  Tensor& set(Index index, Operand value) &;
  // x.at({...}) += y is x.set({...}, x[{...}] + y), so a duplicate index counts once.
  [[nodiscard]] detail::IndexedPart at(std::initializer_list<Index> indices) &;
  [[nodiscard]] detail::IndexedPart at(Index index) &;

  [[nodiscard]] Tensor astype(DType dtype, Location location = Location::current()) const;
  [[nodiscard]] Tensor to(Device device, Location location = Location::current()) const;
  [[nodiscard]] Tensor T(Location location = Location::current()) const;  // swaps the last two axes

  // Queues the work and returns this value; does not wait.
  Tensor eval(Location location = Location::current()) const;  // NOLINT(modernize-use-nodiscard)

  // The only element, converted as astype does. Waits.
  template <detail::AnyNumber V>
  [[nodiscard]] V item(Location location = Location::current()) const {
    detail::Element<V> element{};
    read_item(&element, detail::dtype_of<V>(), location);
    return static_cast<V>(element);
  }

  // The elements in row-major order, converted as astype does. Waits.
  template <detail::AnyNumber V>
  [[nodiscard]] std::vector<V> to_vector(Location location = Location::current()) const {
    const size_t count = prepare_read(location);
    std::vector<detail::Element<V>> elements;
    for (int failures = 0; elements.size() < count;) {
      try {
        elements.resize(count);
      } catch (const std::bad_alloc&) {
        make_room_to_read(++failures, location);
      }
    }
    read_all(elements.data(), detail::dtype_of<V>(), location);
    if constexpr (std::same_as<V, detail::Element<V>>) {
      return elements;
    } else {
      return std::vector<V>(elements.begin(), elements.end());
    }
  }

 private:
  friend struct detail::Access;
  void release() noexcept;
  void read_item(void* element, DType as, Location location) const;
  [[nodiscard]] size_t prepare_read(Location location) const;
  static void make_room_to_read(int failures, Location location);  // or throws OutOfMemory
  void read_all(void* elements, DType as, Location location) const;

  detail::Node* node_ = nullptr;
};

// Prints as NumPy does, followed by the dtype, shape and device. Waits.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

using Tensors = std::vector<Tensor>;

// Queues one plan for all of them.
void eval(const Tensors& tensors, Location location = Location::current());

// An argument of an operation. Converting to it records the caller's line, also for operators.
// It takes a tensor only, so that min(n, 1) and isnan(1.f) are never Braze's.
class Input {
 public:
  // NOLINTNEXTLINE(modernize-pass-by-value): `Input x = tensor` allows one conversion only.
  Input(const Tensor& tensor, Location location = Location::current())
      : tensor_(tensor), location_(location) {}
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] Location location() const { return location_; }

 private:
  friend struct detail::Access;
  Tensor tensor_;
  Location location_;
};

// An argument that is a tensor or a C++ scalar. A scalar takes the tensor's dtype where it can.
class Operand {
 public:
  Operand(const Input& input) : tensor_(input.tensor()), location_(input.location()) {}
  // NOLINTNEXTLINE(modernize-pass-by-value): as for Input.
  Operand(const Tensor& tensor, Location location = Location::current())
      : tensor_(tensor), location_(location) {}
  template <Number V>
  Operand(V scalar, Location location = Location::current()) : location_(location) {
    if constexpr (std::floating_point<V>) {
      scalar_dtype_ = DType::f64;
      bits_ = __builtin_bit_cast(uint64_t, static_cast<double>(scalar));
    } else {
      scalar_dtype_ = std::same_as<V, bool> ? DType::boolean
                      : std::is_signed_v<V> ? DType::i64
                                            : DType::u64;
      bits_ = static_cast<uint64_t>(scalar);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
  template <detail::ComplexNumber V>
  Operand(V scalar, Location location = Location::current()) : Operand(scalar.real(), location) {
    scalar_dtype_ = DType::c128;
    imaginary_ = scalar.imag();
  }

 private:
  friend struct detail::Access;
  Tensor tensor_;
  Location location_;
  std::optional<DType> scalar_dtype_;
  uint64_t bits_ = 0;
  double imaginary_ = 0;
};

// Python's start:stop:step. Slice(1, -1) is slice(1, -1), for programs where std::slice is visible.
struct Slice {
  explicit Slice() = default;
  explicit Slice(std::optional<int64_t> first, std::optional<int64_t> end, int64_t stride = 1)
      : start(first), stop(end), step(stride) {}
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};
// There is no one-argument form: Python's slice(3) is [:3].
[[nodiscard]] inline Slice slice() { return Slice(); }
[[nodiscard]] inline Slice slice(std::optional<int64_t> start, std::optional<int64_t> stop,
                                 int64_t step = 1) {
  return Slice(start, stop, step);
}

// NOLINTBEGIN(readability-identifier-naming): these read as NumPy's do.
inline constexpr std::nullopt_t none = std::nullopt;  // slice(none, none, -1) is [::-1]
inline constexpr struct NewAxis {
} newaxis;
inline constexpr struct Ellipsis {
} ellipsis;
// NOLINTEND(readability-identifier-naming)

// One entry between the brackets of x[...].
class Index {
 public:
  template <Integer V>
  Index(V position, Location location = Location::current())
      : kind_(Kind::position), slice_(Int(position).value, none), location_(location) {}
  Index(Slice range, Location location = Location::current())
      : kind_(Kind::range), slice_(range), location_(location) {}
  Index(NewAxis /*unused*/, Location location = Location::current())
      : kind_(Kind::new_axis), location_(location) {}
  Index(Ellipsis /*unused*/, Location location = Location::current())
      : kind_(Kind::other_axes), location_(location) {}
  // NOLINTNEXTLINE(modernize-pass-by-value): as for Input.
  Index(const Tensor& integers_or_mask, Location location = Location::current())
      : kind_(Kind::tensor), tensor_(integers_or_mask), location_(location) {}

 private:
  friend struct detail::Access;
  enum class Kind { position, range, new_axis, other_axes, tensor };
  Kind kind_;
  Slice slice_;  // a position is its start
  Tensor tensor_;
  Location location_;
};

// What x.at(...) gives. It refers to the handle `x`, so it serves only the statement that makes it.
class detail::IndexedPart {
 public:
  IndexedPart(const IndexedPart&) = delete;
  IndexedPart& operator=(const IndexedPart&) = delete;

  // Each rebinds `x`, and returns it.
  Tensor& operator+=(Operand y) &&;
  Tensor& operator-=(Operand y) &&;
  Tensor& operator*=(Operand y) &&;
  Tensor& operator/=(Operand y) &&;

 private:
  friend class braze::Tensor;
  IndexedPart(Tensor& whole, std::initializer_list<Index> indices)
      : whole_(whole), indices_(indices) {}

  Tensor& whole_;
  std::vector<Index> indices_;
};

}  // namespace braze
