// A 128-bit hash that is the same in every process, and wide enough to stand for what it hashes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace braze::runtime {

struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  static Digest of(std::string_view bytes);

  [[nodiscard]] std::string hex() const;  // 32 digits
  bool operator==(const Digest&) const = default;

  template <class State>
  friend State AbslHashValue(State state, const Digest& digest) {
    return State::combine(std::move(state), digest.low);
  }
};

}  // namespace braze::runtime
