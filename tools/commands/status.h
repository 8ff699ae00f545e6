// Subcommands report failure by throwing, and the library's insides by status.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace braze::tools {

inline void throw_if_failed(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <class T>
T value_or_throw(absl::StatusOr<T> result) {
  throw_if_failed(result.status());
  return *std::move(result);
}

}  // namespace braze::tools
