#include "support/utf8.h"

#include <locale>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace braze::support {
namespace {

// The bytes of the first character, or 0 if they are not UTF-8.
size_t character_bytes(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const auto* first = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* next = first;
  char32_t character = 0;
  char32_t* end = nullptr;
  std::mbstate_t state{};
  std::use_facet<Decoder>(std::locale::classic())
      .in(state, first, first + text.size(), next, &character, &character + 1, end);
  // GCC 12's decoder lets surrogates through.
  return character >= 0xD800 && character <= 0xDFFF ? 0 : next - first;
}

}  // namespace

std::string valid_utf8(std::string_view text, Escapes escapes) {
  std::string valid;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const size_t bytes = byte < 0x80 ? 1 : character_bytes(text);
    if (bytes > 0) {
      valid += text.substr(0, bytes);
    } else if (escapes == Escapes::kOctal) {
      absl::StrAppendFormat(&valid, "\\%03o", byte);
    } else {
      absl::StrAppendFormat(&valid, "\\x%02x", byte);
    }
    text.remove_prefix(bytes > 0 ? bytes : 1);
  }
  return valid;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char c : valid_utf8(text)) {
    shown += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
  }
  return shown;
}

}  // namespace braze::support
