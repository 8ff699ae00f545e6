// `braze cache`: the compiled kernels that are kept between processes.
#include <iostream>
#include <stdexcept>

#include "runtime/compile/disk_cache.h"
#include "support/readable.h"
#include "tools/commands/command.h"

namespace braze::tools {
namespace {

using runtime::DiskCache;

constexpr std::string_view kCacheUsage = R"(Usage: braze cache [clear]

Shows the folder and the size of the kernel cache, or empties it. Only the files that Braze wrote
are counted or removed. The folder is $BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else
~/.cache/braze.

Examples:
  braze cache
  braze cache clear
)";

std::string describe(const DiskCache::Usage& usage) {
  return support::counted(usage.files, "file", "files") + ", " +
         support::readable_bytes(usage.bytes);
}

int cache_main(const std::vector<std::string>& arguments) {
  const bool clear = arguments == std::vector<std::string>{"clear"};
  if (!clear && !arguments.empty()) throw std::invalid_argument("the only argument is `clear`");
  const DiskCache& cache = DiskCache::of_process();
  if (cache.folder().empty()) {
    std::cout << "There is no cache: none of BRAZE_CACHE_DIR, XDG_CACHE_HOME and HOME is set.\n";
    return 0;
  }
  const DiskCache::Usage usage = cache.usage();
  if (!clear) {
    std::cout << cache.folder() << ": " << describe(usage) << " of at most "
              << support::readable_bytes(cache.capacity_bytes()) << "\n";
    return 0;
  }
  if (const std::error_code error = cache.clear()) {
    throw std::runtime_error(cache.folder() + " still holds " + describe(cache.usage()) + ": " +
                             error.message());
  }
  std::cout << cache.folder() << ": removed " << describe(usage) << "\n";
  return 0;
}

}  // namespace

Command cache_command() {
  return {.name = "cache",
          .summary = "show or clear the cache of compiled kernels",
          .usage = kCacheUsage,
          .run = &cache_main};
}

}  // namespace braze::tools
