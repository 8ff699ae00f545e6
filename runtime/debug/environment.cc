#include "runtime/debug/environment.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace braze::runtime {
namespace {

using NamedMode = std::pair<absl::string_view, Mode>;
constexpr auto kDebugModes = std::to_array<NamedMode>({{"unfused", kUnfused},
                                                       {"wait", kWaitEachStep},
                                                       {"lineinfo", kLineInfo},
                                                       {"nans", kCheckNans}});

absl::string_view variable(const char* name) { return absl::NullSafeStringView(std::getenv(name)); }

absl::Status malformed(const char* name, const char* rule) {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is \"", variable(name), "\", but must be ", rule));
}

// Leaves `number` as it is if the variable is unset.
bool read_number(const char* name, int& number) {
  return variable(name).empty() || (absl::SimpleAtoi(variable(name), &number) && number >= 0);
}

absl::StatusOr<Environment> read_environment() {
  Environment result;
  for (const absl::string_view word :
       absl::StrSplit(variable("BRAZE_DEBUG"), absl::ByAnyChar(", "), absl::SkipEmpty())) {
    const auto* const found = std::ranges::find(kDebugModes, word, &NamedMode::first);
    if (found == kDebugModes.end()) {
      return malformed("BRAZE_DEBUG", "some of unfused, wait, lineinfo and nans, with commas");
    }
    result.modes |= found->second;
  }
  if (!read_number("BRAZE_LOG", result.log_level) || result.log_level > 2) {
    return malformed("BRAZE_LOG", "0, 1 or 2");
  }
  if (result.log_level == 2) result.modes |= kLogReuse;
  if (!read_number("BRAZE_DUMP_LIMIT", result.dump_limit)) {
    return malformed("BRAZE_DUMP_LIMIT", "a number of graphs");
  }
  if (const std::string folder(variable("BRAZE_DUMP")); !folder.empty()) {
    std::error_code ignored;
    result.dump_folder = std::filesystem::absolute(folder, ignored);  // the program may move
    result.modes |= kDump;
  }
  return result;
}

}  // namespace

const absl::StatusOr<Environment>& environment() {
  static const auto* const kRead = new absl::StatusOr<Environment>(read_environment());
  return *kRead;
}

}  // namespace braze::runtime
