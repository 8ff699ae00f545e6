// Ends a switch that lists every case, or marks a case that an earlier check rules out.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <source_location>

namespace braze::support {

// Stops the process, since going on could give a wrong answer.
[[noreturn, gnu::cold, gnu::noinline]] inline void unreachable(
    std::source_location where = std::source_location::current()) {
  std::fprintf(stderr, "braze: internal error: %s:%u should not be reached\n", where.file_name(),
               where.line());
  std::abort();
}

}  // namespace braze::support
