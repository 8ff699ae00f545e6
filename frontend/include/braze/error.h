// How Braze reports a caller's mistakes.
#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string_view>

namespace braze {

// A file and a line, which errors and reports name. Functions fill in their caller's. Code that
// calls Braze for another language makes one from that language's file and line, and passes it.
class Location {
 public:
  constexpr Location() = default;  // unknown: its line is 0
  constexpr Location(std::source_location place) : compiled_(place) {}
  // Keeps a copy of each distinct file and line until the process ends. A line below 1 is unknown.
  explicit Location(std::string_view file, int line);

  [[nodiscard]] static constexpr Location current(
      std::source_location place = std::source_location::current()) {
    return place;
  }

  [[nodiscard]] constexpr const char* file_name() const {
    return made_ == nullptr ? compiled_.file_name() : made_file();
  }
  [[nodiscard]] constexpr uint_least32_t line() const {
    return made_ == nullptr ? compiled_.line() : made_line();
  }
  // These three are unknown for a location that was made at run time.
  [[nodiscard]] constexpr uint_least32_t column() const { return compiled_.column(); }
  [[nodiscard]] constexpr const char* function_name() const { return compiled_.function_name(); }
  constexpr operator std::source_location() const { return compiled_; }

 private:
  [[nodiscard]] const char* made_file() const;
  [[nodiscard]] uint_least32_t made_line() const;

  std::source_location compiled_;
  const void* made_ = nullptr;
};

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
