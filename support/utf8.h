// Names are bytes, and reports are UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braze::support {

// C's unescaping reads "\xe9a" as one escape, so text that is read back takes octal.
enum class Escapes : uint8_t { kHexadecimal, kOctal };

// The text, with an escape such as \xe9 or \351 for each byte that is no part of a character.
std::string valid_utf8(std::string_view text, Escapes escapes = Escapes::kHexadecimal);
// The same, with escapes for control characters too, so that it stays on one line.
std::string printable(std::string_view text);

}  // namespace braze::support
