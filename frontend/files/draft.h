// Replacing a file in one step, so that nobody sees half of it. Throws at the current call.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

namespace braze::frontend {

// The new contents of a file, until commit() puts them in its place. Where the file system allows
// it, a draft has no name while it is written, so the kernel frees it if the process is killed.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  void commit();

 private:
  void expect(bool succeeded) const;
  [[nodiscard]] std::filesystem::path behind_links() const;
  [[nodiscard]] std::filesystem::path fresh_name() const;
  void create_with_name();
  [[nodiscard]] bool link_as(const std::filesystem::path& name) const;
  void copy_to_named_file();
  void flush() const;

  std::filesystem::path path_;    // as the caller wrote it, for errors
  std::filesystem::path target_;  // the file to replace or create
  std::filesystem::path name_;    // of the draft, while it has one
  std::optional<mode_t> old_mode_;
  int descriptor_ = -1;
};

}  // namespace braze::frontend
