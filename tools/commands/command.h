// A subcommand of `braze`. Its flags are Abseil flags, defined in its own file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braze::tools {

struct Command {
  std::string_view name;
  std::string_view summary;  // one line, for `braze --help`
  std::string_view usage;    // what --help prints before the flags, with examples
  std::vector<std::string_view> flags;
  // Returns the exit status. What it throws is printed as an error.
  int (*run)(const std::vector<std::string>& arguments);
};

Command inspect_command();
Command run_command();
Command bench_command();
Command info_command();
Command cache_command();

}  // namespace braze::tools
