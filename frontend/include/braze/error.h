// How Braze reports a caller's mistakes.
#pragma once

#include <source_location>
#include <stdexcept>

namespace braze {

// The caller's file and line. Functions fill it in themselves; programs do not pass one.
using Location = std::source_location;

// Every failure a caller can cause. what() starts with the caller's file:line where there is one.
class Error : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

// The device, or the budget of set_memory_limit, is full. Every tensor stays valid.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace braze
