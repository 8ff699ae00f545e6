#include "runtime/compile/disk_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace braze::runtime {
namespace {

namespace fs = std::filesystem;

// Room for some tens of thousands of kernels.
constexpr int64_t kCapacityBytes = int64_t{512} << 20;
// Far above any kernel, and keeps a damaged entry from being read into memory.
constexpr uintmax_t kMaxEntryBytes = uintmax_t{256} << 20;
constexpr size_t kDigits = 32;
constexpr std::string_view kSuffix = ".kernel";
constexpr std::string_view kSourceSuffix = ".cu";
constexpr std::string_view kDraftSuffix = ".XXXXXX";

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

fs::path folder_from_environment() {
  if (const auto folder = variable("BRAZE_CACHE_DIR"); !folder.empty()) {
    std::error_code ignored;
    return fs::absolute(folder, ignored);  // the program may change directory later
  }
  if (const auto base = variable("XDG_CACHE_HOME"); base.starts_with('/')) {
    return fs::path(base) / "braze";
  }
  if (const auto home = variable("HOME"); home.starts_with('/')) {
    return fs::path(home) / ".cache/braze";
  }
  return {};
}

fs::path entry_path(const std::string& folder, const support::Digest& key) {
  const std::string name = key.hex();
  return fs::path(folder) / name.substr(0, 2) / (name + std::string(kSuffix));
}

// An entry starts with this. It covers the key, so an entry under another's name is damaged too.
std::string checksum(const support::Digest& key, std::string_view contents) {
  return support::Digest::of(key.hex() + support::Digest::of(contents).hex()).hex();
}

// An entry, a source, or a temporary file that a killed writer left. The folder may hold the user's
// files too.
bool is_ours(std::string_view name) {
  if (name.size() < kDigits ||
      !std::ranges::all_of(name.substr(0, kDigits), absl::ascii_isxdigit)) {
    return false;
  }
  name.remove_prefix(kDigits);
  if (!name.starts_with(kSuffix)) return false;
  name.remove_prefix(kSuffix.size());
  const size_t draft = name.size() - kDraftSuffix.size();
  if (name.size() >= kDraftSuffix.size() && name[draft] == '.') name = name.substr(0, draft);
  return name.empty() || name == kSourceSuffix;
}

struct File {
  fs::file_time_type used;
  int64_t bytes;
  fs::path path;
};

std::vector<File> our_files(const fs::path& shard) {
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(shard, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!is_ours(entry->path().filename().native())) continue;
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(entry->file_size(gone));
    if (!gone) files.push_back({entry->last_write_time(gone), bytes, entry->path()});
  }
  return files;
}

std::vector<fs::path> shards_in(const std::string& folder) {
  std::vector<fs::path> shards;
  for (int shard = 0; shard < DiskCache::kShards && !folder.empty(); ++shard) {
    shards.push_back(fs::path(folder) / absl::StrCat(absl::Hex(shard, absl::kZeroPad2)));
  }
  return shards;
}

void shrink(const fs::path& shard, int64_t room) {
  std::vector<File> files = our_files(shard);
  std::ranges::sort(files, std::greater(), &File::used);
  std::error_code ignored;
  for (const File& file : files) {
    room -= file.bytes;
    if (room < 0) fs::remove(file.path, ignored);
  }
}

// The cache holds code that Braze runs, and the XDG specification asks for mode 0700. A folder that
// exists keeps its mode.
void make_private_folders(const fs::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno != ENOENT || !folder.has_relative_path()) return;
  make_private_folders(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
}

// Writing past `ulimit -f` kills the process.
bool may_write(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

}  // namespace

const DiskCache& DiskCache::of_process() {
  static const auto* const cache = new DiskCache(folder_from_environment(), kCapacityBytes);
  return *cache;
}

std::optional<std::string> DiskCache::read(const support::Digest& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = entry_path(folder_, key);
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  if (error || bytes < kDigits || bytes > kMaxEntryBytes) return std::nullopt;

  std::string entry(bytes, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), std::ssize(entry));
  std::string contents = entry.substr(kDigits);
  if (!entry.starts_with(checksum(key, contents))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return contents;
}

void DiskCache::write(const support::Digest& key, std::string_view contents) const {
  store(entry_path(folder_, key), checksum(key, contents).append(contents));
}

std::optional<std::string> DiskCache::keep_source(std::string_view source) const {
  std::string path =
      entry_path(folder_, support::Digest::of(source)).string().append(kSourceSuffix);
  if (!store(path, source)) return std::nullopt;
  return path;
}

bool DiskCache::store(const std::string& path, std::string_view bytes) const {
  if (folder_.empty() || std::ssize(bytes) > shard_bytes_ || !may_write(bytes.size())) return false;
  const fs::path shard = fs::path(path).parent_path();
  make_private_folders(shard);
  shrink(shard, shard_bytes_ - std::ssize(bytes));

  std::string draft = path + std::string(kDraftSuffix);
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return false;
  const bool written = ::write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(file) == 0 && written && rename(draft.c_str(), path.c_str()) == 0) return true;
  unlink(draft.c_str());
  return false;
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const fs::path& shard : shards_in(folder_)) {
    for (const File& file : our_files(shard)) usage = {usage.files + 1, usage.bytes + file.bytes};
  }
  return usage;
}

std::error_code DiskCache::clear() const {
  std::error_code failure;
  for (const fs::path& shard : shards_in(folder_)) {
    const std::vector<File> files = our_files(shard);
    for (const File& file : files) {
      std::error_code error;
      if (fs::remove(file.path, error); error) failure = error;
    }
    if (!files.empty()) rmdir(shard.c_str());  // fails unless it is now empty
  }
  return failure;
}

}  // namespace braze::runtime
