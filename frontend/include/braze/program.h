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
  Tensors operator()(Tensors inputs, Location location = Location::current()) const;
  // p(std::move(x), y). A braced list keeps a copy of each handle, so it can never give one up.
  template <std::convertible_to<Tensor>... Ts>
  Tensors operator()(Ts&&... inputs) const {
    Tensors list;
    list.reserve(sizeof...(inputs));
    (list.emplace_back(static_cast<Ts&&>(inputs)), ...);
    return (*this)(static_cast<Tensors&&>(list), Location());
  }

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
  struct Contents;
  std::shared_ptr<Contents> contents_;
};

// Traces f once on stand-ins with the examples' shapes, dtypes and device. Computes nothing.
// Captured tensors, scalars and slice bounds are frozen. Captured generators advance on each
// replay.
[[nodiscard]] Program compile(const std::function<Tensors(const Tensors&)>& f,
                              const Tensors& examples, Location location = Location::current());

}  // namespace braze
