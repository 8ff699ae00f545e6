// A 128-bit hash that is the same in every process, and wide enough to stand for what it hashes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/types/span.h"

namespace braze::support {

struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  static Digest of(std::string_view bytes);
  static Digest of_words(absl::Span<const uint64_t> words) {
    return of({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)});
  }

  [[nodiscard]] std::string hex() const;  // 32 digits
  bool operator==(const Digest&) const = default;

  template <class State>
  friend State AbslHashValue(State state, const Digest& digest) {
    return State::combine(std::move(state), digest.low);
  }
};

}  // namespace braze::support
