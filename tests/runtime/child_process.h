// Running part of a test in a process of its own.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "tests/support/scratch_folder.h"

namespace braze::test {

// A sanitizer maps terabytes, and its own locks are not safe across a fork.
inline bool is_sanitized() { return dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path") != nullptr; }

// After this long, SIGALRM ends a child that hangs.
inline constexpr unsigned kChildSeconds = 120;

using Variables = std::vector<std::string>;

// One test of this binary, run with the given variables and none of ours or GoogleTest's, and
// under a cap on address space if one is given.
class Process {
 public:
  Process(const std::string& test, Variables variables, int cap_mebibytes = 0) {
    for (char** variable = environ; *variable != nullptr; ++variable) {
      const std::string_view text = *variable;
      const auto starts = [text](std::string_view prefix) { return text.starts_with(prefix); };
      if (std::ranges::none_of(std::array{"BRAZE_", "GTEST_", "HOME=", "XDG_"}, starts)) {
        variables.emplace_back(text);
      }
    }
    Variables arguments = {std::filesystem::read_symlink("/proc/self/exe"),
                           "--gtest_filter=Child." + test};
    if (cap_mebibytes > 0) {
      const std::string script =
          "ulimit -Sv " + std::to_string(cap_mebibytes * 1024) + "; exec \"$@\"";
      arguments.insert(arguments.begin(), {"/bin/sh", "-c", script, "sh"});
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log().c_str(), O_WRONLY | O_CREAT,
                                     S_IRWXU);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    EXPECT_EQ(posix_spawn(&id_, arguments[0].c_str(), &actions, nullptr, pointers(arguments).data(),
                          pointers(variables).data()),
              0);
    posix_spawn_file_actions_destroy(&actions);
  }

  // Waits, and gives what it printed.
  std::string finish(int expected_exit = 0) {
    int status = -1;
    waitpid(id_, &status, 0);
    std::ostringstream text;
    text << std::ifstream(log()).rdbuf();
    EXPECT_EQ(status, W_EXITCODE(expected_exit, 0)) << text.str();
    return text.str();
  }

 private:
  static std::vector<char*> pointers(Variables& texts) {
    std::vector<char*> result(texts.size() + 1);
    std::ranges::transform(texts, result.begin(), [](std::string& text) { return text.data(); });
    return result;
  }
  [[nodiscard]] std::string log() const { return folder_.path() + "/log"; }

  ScratchFolder folder_;
  pid_t id_ = 0;
};

}  // namespace braze::test
