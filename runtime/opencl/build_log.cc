#include "runtime/opencl/build_log.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace braze::runtime::opencl {

std::string with_named_lines(absl::string_view log, absl::string_view source) {
  std::vector<std::pair<std::string, std::string>> places;
  absl::string_view name;
  int64_t named_line = 0;
  int64_t line = 0;
  for (absl::string_view text : absl::StrSplit(source, '\n')) {
    ++line;
    if (absl::ConsumePrefix(&text, "#line ")) {
      const std::vector<absl::string_view> fields = absl::StrSplit(text, '"');
      if (absl::SimpleAtoi(fields[0], &named_line) && fields.size() > 1) name = fields[1];
    } else if (!name.empty()) {
      places.emplace_back(absl::StrCat("<kernel>:", line, ":"),
                          absl::StrCat(name, ":", named_line++, ":"));
    }
  }
  return absl::StrReplaceAll(log, places);
}

}  // namespace braze::runtime::opencl
