#include "frontend/files/draft.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "frontend/trace/call.h"

namespace braze::frontend {

namespace fs = std::filesystem;

Draft::Draft(const fs::path& path) : path_(path) {
  struct stat old{};
  if (::stat(path.c_str(), &old) == 0) {
    if (!S_ISREG(old.st_mode)) fail(path.string(), ": not a regular file");
    old_mode_ = old.st_mode & ALLPERMS;
  } else {
    expect(errno == ENOENT);
  }
  target_ = behind_links();
  descriptor_ = ::open((target_.parent_path() / ".").c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC,
                       old_mode_.value_or(DEFFILEMODE));
  // NFS and FAT have no such files. Any other cause fails again, and is reported then.
  if (descriptor_ < 0) create_with_name();
}

Draft::~Draft() {
  ::close(descriptor_);
  if (!name_.empty()) ::unlink(name_.c_str());
}

void Draft::commit() {
  flush();
  if (name_.empty()) {
    if (!old_mode_ && link_as(target_)) return;
    // A link cannot replace a file, so the draft has a name from here to the rename.
    if (fs::path name = fresh_name(); link_as(name)) {
      name_ = std::move(name);
    } else {
      copy_to_named_file();
    }
  }
  expect(::rename(name_.c_str(), target_.c_str()) == 0);
  name_.clear();
}

void Draft::expect(bool succeeded) const {
  if (!succeeded) fail(path_.string(), ": ", std::generic_category().message(errno));
}

// A link stays a link, also if its target does not exist yet, which fs::canonical refuses.
fs::path Draft::behind_links() const {
  constexpr int kMaxLinks = 40;  // as in Linux
  fs::path target = path_;
  for (int links = 0; links <= kMaxLinks; ++links) {
    std::error_code no_link;
    const fs::path next = fs::read_symlink(target, no_link);
    if (no_link) return target;
    target = target.parent_path() / next;
  }
  fail(path_.string(), ": ", std::generic_category().message(ELOOP));
}

fs::path Draft::fresh_name() const {
  std::random_device entropy;
  return target_.parent_path() / absl::StrCat(".braze-", entropy(), entropy(), ".tmp");
}

void Draft::create_with_name() {
  fs::path name = fresh_name();
  descriptor_ = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       old_mode_.value_or(DEFFILEMODE));
  expect(descriptor_ >= 0);
  name_ = std::move(name);
}

// AT_EMPTY_PATH would do without /proc, but needs a privilege.
bool Draft::link_as(const fs::path& name) const {
  const std::string open_file = absl::StrCat("/proc/self/fd/", descriptor_);
  return ::linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// For a sandbox that has no /proc, or forbids links.
void Draft::copy_to_named_file() {
  constexpr size_t kPartBytes = size_t{1} << 30;
  const int unnamed = std::exchange(descriptor_, -1);
  const absl::Cleanup close_unnamed = [unnamed] { ::close(unnamed); };
  create_with_name();
  off_t copied = 0;
  while (const ssize_t count = ::sendfile(descriptor_, unnamed, &copied, kPartBytes)) {
    expect(count > 0 || errno == EINTR);
  }
  flush();
}

void Draft::flush() const {
  // The umask has taken bits from the old mode. FAT refuses modes, which is no reason to fail.
  if (old_mode_) ::fchmod(descriptor_, *old_mode_);
  expect(::fsync(descriptor_) == 0);
}

}  // namespace braze::frontend
