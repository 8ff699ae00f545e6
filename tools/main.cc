// The `braze` command: finds the subcommand, and gives it its arguments.
#include <algorithm>
#include <exception>
#include <iostream>
#include <span>
#include <stdexcept>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/strings/str_format.h"
#include "tools/commands/command.h"

namespace braze::tools {
namespace {

bool asks_for_help(std::string_view argument) { return argument == "--help" || argument == "-h"; }

void print_overview(const std::vector<Command>& commands, std::ostream& out) {
  out << "Usage: braze COMMAND [ARGUMENT...]\n\nCommands:\n";
  for (const Command& command : commands) {
    out << absl::StreamFormat("  %-8s %s\n", std::string(command.name),
                              std::string(command.summary));
  }
  out << "\n`braze COMMAND --help` describes one command. `braze --version` prints the version.\n";
}

void print_help(const Command& command) {
  std::cout << command.usage;
  if (!command.flags.empty()) std::cout << "\nFlags:\n";
  for (const std::string_view name : command.flags) {
    const absl::CommandLineFlag* flag = absl::FindCommandLineFlag(std::string(name));
    std::cout << absl::StreamFormat("  --%-9s %s\n", flag->Name(), flag->Help());
  }
}

// Abseil's flags belong to the whole program, so it accepts those of every subcommand.
void refuse_foreign_flags(const Command& command) {
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (flag->CurrentValue() != flag->DefaultValue() &&
        std::ranges::count(command.flags, std::string(name)) == 0) {
      throw std::invalid_argument(absl::StrFormat("unknown flag --%s", name));
    }
  }
}

int run(const Command& command, std::span<char*> words) {
  if (std::ranges::any_of(words, asks_for_help)) {
    print_help(command);
    return 0;
  }
  try {
    const std::vector<char*> rest = absl::ParseCommandLine(std::ssize(words), words.data());
    refuse_foreign_flags(command);
    const int status = command.run({rest.begin() + 1, rest.end()});
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    std::cerr << "braze " << command.name << ": " << error.what() << "\n";
    return 1;
  }
}

int dispatch(std::span<char*> words) {
  const std::vector<Command> commands = {inspect_command(), run_command(), bench_command(),
                                         info_command(), cache_command()};
  if (words.empty()) {
    print_overview(commands, std::cerr);
    return 1;
  }
  const std::string_view name = words[0];
  if (asks_for_help(name)) {
    print_overview(commands, std::cout);
    return 0;
  }
  if (name == "--version") {
    std::cout << "braze " BRAZE_VERSION "\n";
    return 0;
  }
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command != commands.end()) return run(*command, words);
  std::cerr << "braze: there is no command '" << name << "'; see `braze --help`\n";
  return 1;
}

}  // namespace
}  // namespace braze::tools

int main(int argc, char** argv) { return braze::tools::dispatch({argv + 1, argv + argc}); }
