// Names of files and functions that are known only at run time, but that any tensor may refer to.
#pragma once

#include <cstdint>
#include <string_view>

namespace braze::support {

// The table never forgets, so it takes this many bytes and no more.
inline constexpr int64_t kMaxInternedBytes = int64_t{64} << 20;

struct InternedLine {
  const char* text;
  uint32_t line;
};

// A copy that lives as long as the process. Once the table is full, a new one is "(unnamed)", with
// the line 0.
const InternedLine& intern(std::string_view text, uint32_t line);
inline const char* intern(std::string_view text) { return intern(text, 0).text; }

}  // namespace braze::support
