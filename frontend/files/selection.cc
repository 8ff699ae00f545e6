#include "frontend/files/selection.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/escaping.h"

namespace braze::frontend {
namespace {

// A checkpoint has thousands of names.
std::string first_few(const Names& names) {
  constexpr size_t kListed = 5;
  std::string text;
  size_t count = 0;
  for (const std::string& name : names) {
    if (count++ == kListed) return absl::StrCat(text, " and ", names.size() - kListed, " more");
    absl::StrAppend(&text, text.empty() ? "" : ", ", in_quotes(name));
  }
  return text.empty() ? "none" : text;
}

}  // namespace

void check_selection(const Selection& wanted, const Names& held, const Source& source) {
  if (!wanted) return;
  Names missing;
  std::ranges::set_difference(*wanted, held, std::inserter(missing, missing.end()));
  if (missing.empty()) return;
  source.refuse(missing.size() == 1 ? "there is no tensor " : "there are no tensors ",
                first_few(missing), "; the file holds ", first_few(held));
}

std::string in_quotes(const std::string& name) {
  constexpr size_t kShown = 200;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(name.substr(0, kShown)), "\"");
}

}  // namespace braze::frontend
