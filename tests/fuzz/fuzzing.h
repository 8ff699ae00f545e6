// What the libFuzzer targets share. scripts/fuzz builds and runs them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "frontend/files/io.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace braze::test {

// `bytes` outlives the source.
inline frontend::Source source_of(const std::string& bytes) {
  return frontend::Source::memory("input",
                                  {reinterpret_cast<const std::byte*>(bytes.data()), bytes.size()});
}

// Puts before the input the length of its first line, which a mutation would seldom keep right.
inline std::string with_header_length(std::string input, int length_bytes) {
  const size_t end = input.find('\n');
  return input.insert(
      0, frontend::little_endian(end == std::string::npos ? input.size() : end + 1, length_bytes));
}

// Refusing an input with an Error is right. Any other exception is a finding.
template <class Read>
void refuse_or(Read read) {
  try {
    read();
  } catch (const Error&) {
    return;
  }
}

}  // namespace braze::test
