// What every saver does with links, and when it is killed.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/frontend/files/file_test.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSavedNames = {"x.npy", "x.npz", "x.safetensors", "x.braze"};

class Saving : public ::testing::Test {
 protected:
  void save_by_extension(const fs::path& path) const {
    if (path.extension() == ".npy") return save(path, x_);
    if (path.extension() == ".braze") return program_.save(path);
    save_all(path, {{"x", x_}});
  }

  // Writing past this limit kills the child in the middle of the file, and no destructor runs.
  void kill_while_saving(const fs::path& path) const {
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core{0, 0};
      const rlimit small_files{10'000, 10'000};
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &small_files);
      std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
      error_of([&] { save_by_extension(path); });
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << path;
  }

  ScratchFolder scratch_;
  fs::path folder_ = scratch_.path();

 private:
  Tensor x_ = asarray(std::vector<float>(10'000, 1), {10'000}, Device::cpu());
  Program program_ = compile([this](const Tensors& in) { return Tensors{in[0] + x_}; }, {x_ * 2});
};

TEST_F(Saving, ASaveThatIsKilledLeavesNothingBehind) {
  const int probe = open(folder_.c_str(), O_TMPFILE | O_RDWR, 0600);
  if (probe < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(probe);
  for (const char* name : kSavedNames) {
    kill_while_saving(folder_ / name);
    EXPECT_THAT(scratch_.files(), ::testing::IsEmpty());
    std::ofstream(folder_ / name) << "precious";
    kill_while_saving(folder_ / name);
    EXPECT_THAT(scratch_.files(), ::testing::ElementsAre(folder_ / name));
    EXPECT_EQ(contents_of(folder_ / name), "precious");
    fs::remove(folder_ / name);
  }
}

TEST_F(Saving, LinksToAFileThatDoesNotExistYetStayLinks) {
  fs::create_directories(folder_ / "disk/runs");
  fs::create_directory_symlink("disk/runs", folder_ / "runs");
  for (const std::string name : kSavedNames) {
    // The second link's ".." is disk/, where it really lies.
    fs::create_symlink("runs/" + name, folder_ / name);
    fs::create_symlink("../real-" + name, folder_ / "runs" / name);
    for (int time = 0; time < 2; ++time) {
      save_by_extension(folder_ / name);
      EXPECT_TRUE(fs::is_symlink(folder_ / name) && fs::is_symlink(folder_ / "runs" / name));
      EXPECT_GT(fs::file_size(folder_ / ("disk/real-" + name)), 40'000);
    }
  }
}

TEST_F(Saving, ALinkThatLeadsNowhereIsRefusedAndKept) {
  fs::create_symlink("loop.npy", folder_ / "loop.npy");
  fs::create_symlink("no/folder.npy", folder_ / "lost.npy");
  EXPECT_REFUSED(save_by_extension(folder_ / "loop.npy"), "loop.npy: Too many levels");
  EXPECT_REFUSED(save_by_extension(folder_ / "lost.npy"), "lost.npy: No such file");
  EXPECT_TRUE(fs::is_symlink(folder_ / "loop.npy") && fs::is_symlink(folder_ / "lost.npy"));
}

TEST_F(Saving, ANewFileHasTheUsualPermissions) {
  std::ofstream(folder_ / "usual") << "text";
  save_by_extension(folder_ / "x.npy");
  EXPECT_EQ(fs::status(folder_ / "x.npy").permissions(),
            fs::status(folder_ / "usual").permissions());
}

}  // namespace
}  // namespace braze::test
