// Runs shell commands as a user would: in an empty folder, with the build's programs on the PATH.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <source_location>
#include <sstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/scratch_folder.h"

namespace braze::test {

inline std::filesystem::path own_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

inline std::filesystem::path fixture(const std::string& name) {
  return own_program().parent_path().parent_path() / "fixtures" / name;
}

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

class Shell {
 public:
  explicit Shell(std::string device = "cpu") : device_(std::move(device)) {}

  [[nodiscard]] std::string path(const std::string& name) const {
    return folder_.path() + "/" + name;
  }
  void write(const std::string& name, const std::string& text) const {
    std::ofstream(path(name)) << text;
  }

  struct Outcome {
    int status;
    std::string out;
    std::string err;
  };
  [[nodiscard]] Outcome run(const std::string& command) const {
    write(".script", absl::StrCat("cd '", folder_.path(), "'\nexport BRAZE_DEVICE=", device_,
                                  " PATH='", own_program().parent_path().string(), "':$PATH\n",
                                  "unset BRAZE_DEBUG BRAZE_DUMP BRAZE_LOG\n", command, "\n"));
    const std::string line = absl::StrCat("sh '", path(".script"), "' >'", path(".out"), "' 2>'",
                                          path(".err"), "' </dev/null");
    const int ended = std::system(line.c_str());
    return {WIFEXITED(ended) ? WEXITSTATUS(ended) : -1, contents_of(path(".out")),
            contents_of(path(".err"))};
  }

  // What a command that succeeds writes to standard output, or to standard error.
  std::string output_of(const std::string& command) const { return succeed(command).out; }
  [[nodiscard]] std::string log_of(const std::string& command) const {
    return succeed(command).err;
  }

  // What a command that fails writes to standard error.
  [[nodiscard]] std::string error_of(const std::string& command) const {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 1) << command << "\n" << outcome.err;
    return outcome.err;
  }

  [[nodiscard]] bool has(const std::string& program) const {
    return run("command -v " + program).status == 0;
  }

 private:
  [[nodiscard]] Outcome succeed(const std::string& command) const {
    Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.out << outcome.err;
    return outcome;
  }

  ScratchFolder folder_;
  std::string device_;
};

inline int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// "report_test.cc:41" for the line `back` lines before the caller's.
inline std::string line_before(int back,
                               std::source_location here = std::source_location::current()) {
  return absl::StrCat(std::filesystem::path(here.file_name()).filename().string(), ":",
                      here.line() - back);
}

}  // namespace braze::test
