// Record once, replay on new data.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "braze/tensor.h"

namespace braze {

namespace detail {

// The handle, if it is one that the caller gives up.
template <class T, class Argument>
Tensor* given_up(Argument& argument) {
  if constexpr (std::same_as<T, Tensor>) return &argument;
  return nullptr;
}

// Converting to it records the caller's line.
struct FirstInput {
  template <std::convertible_to<Tensor> T>
  FirstInput(T&& input, Location place = Location::current())
      : given(given_up<T>(input)), location(place) {
    if (given == nullptr) kept = static_cast<T&&>(input);
  }
  Tensor* given;
  Tensor kept;
  Location location;
};

}  // namespace detail

// A program whose inputs, outputs and scratch stay at fixed addresses. Copies share all of them.
class BoundProgram {
 public:
  // Queues one replay, which allocates and frees nothing. Within a ScopedStream it may be captured
  // into a CUDA graph, which is valid for as long as this object or a copy of it lives.
  void run(Location location = Location::current()) const;
  // Throws if a replay since the last check met an index out of range or a singular matrix. Waits,
  // if the program has such operations.
  void check(Location location = Location::current()) const;

 private:
  friend struct detail::Access;
  struct Contents;
  std::shared_ptr<Contents> contents_;
};

// A cheap handle on a recorded function of tensors. Any thread may replay it.
class Program {
 public:
  // Queues the work, on the inputs' device. Inputs moved in may be overwritten in place.
  Tensors operator()(Tensors&& inputs, Location location = Location::current()) const;
  Tensors operator()(const Tensors& inputs, Location location = Location::current()) const;
  // p(std::move(x), y). A braced list keeps a copy of each handle, so it can never give one up.
  // If the replay throws, the inputs are moved back.
  template <std::convertible_to<Tensor>... Ts>
  Tensors operator()(detail::FirstInput first, Ts&&... others) const {
    Tensors list;
    list.reserve(1 + sizeof...(others));
    list.push_back(static_cast<Tensor&&>(first.given != nullptr ? *first.given : first.kept));
    (list.emplace_back(static_cast<Ts&&>(others)), ...);
    Tensor* const homes[] = {// NOLINT(modernize-avoid-c-arrays)
                             first.given, detail::given_up<Ts>(others)...};
    return replay(list, homes, first.location);
  }
  Tensors operator()() const { return (*this)(Tensors(), Location()); }

  // The outputs are writable borrowed tensors (interop.h), and may be inputs too. Waits.
  [[nodiscard]] BoundProgram bind(const Tensors& inputs, const Tensors& outputs,
                                  Location location = Location::current()) const;

  // A saved program belongs to no device. `save` replaces the file in one step.
  [[nodiscard]] std::vector<std::byte> serialize(Location location = Location::current()) const;
  [[nodiscard]] static Program deserialize(std::span<const std::byte> bytes,
                                           Location location = Location::current());
  void save(const std::filesystem::path& path, Location location = Location::current()) const;
  [[nodiscard]] static Program load(const std::filesystem::path& path,
                                    Location location = Location::current());

 private:
  friend struct detail::Access;
  Tensors replay(Tensors& inputs, Tensor* const* homes, Location location) const;
  struct Contents;
  std::shared_ptr<Contents> contents_;
};

// Traces f once on placeholders with the examples' shapes, dtypes and device. Computes nothing.
// Captured tensors, scalars and slice bounds are frozen. Captured generators advance on each
// replay.
[[nodiscard]] Program compile(const std::function<Tensors(const Tensors&)>& f,
                              const Tensors& examples, Location location = Location::current());

}  // namespace braze
