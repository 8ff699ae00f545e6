// What shows only between processes: the disk cache, the environment and the way out.
#include <sys/resource.h>

#include <fstream>
#include <iostream>
#include <list>
#include <thread>

#include "tests/runtime/child_process.h"
#include "tests/support/device_test.h"
#include "tests/support/scratch_folder.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// The tests of the suite Child are also the programs that the others start.
TEST(Child, Computes) {
  EXPECT_THAT((asarray({1, 2, 3}) * 5 + 1).to_vector<int>(), ElementsAre(6, 11, 16));
  std::cout << "compiled " << stats().kernels_compiled << ", from disk " << stats().disk_cache_hits
            << "\n";
}

TEST(Child, ComputesWithNoRoomForFiles) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit none = {.rlim_cur = 0, .rlim_max = before.rlim_max};
  const Tensor x = asarray({1, 2, 3});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &none), 0);
  const std::vector<int> values = (x * x - 1).to_vector<int>();
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  EXPECT_THAT(values, ElementsAre(0, 3, 8));
}

TEST(Child, CountsCollatzSteps) {
  const auto step = [](const Tensors& state) {
    const Tensor& n = state[0];
    const Tensors next = cond(
        n % 2 == 0, [&] { return Tensors{floor_divide(n, 2)}; },
        [&] { return Tensors{3 * n + 1}; });
    return Tensors{next[0], state[1] + sum(next[0] * ones({5000}, DType::i32) > 0)};
  };
  const Tensors start = {full({}, 27, DType::i32).eval(), zeros({}, DType::i64).eval()};
  for (int run = 0; run < 12; ++run) {
    const Tensors end = while_loop([](const Tensors& state) { return state[0] != 1; }, step, start);
    EXPECT_EQ(end[1].item<int64_t>(), 111 * 5000);
  }
}

TEST(Child, PrintsTheBitsOfLongSums) {
  const Tensor x = Generator(1).normal({1 << 20}).eval();
  std::cout << "bits";
  for (const Tensor& y : {sum(x), cumulative_sum(x), cumulative_sum(reshape(x, {-1, 16}))}) {
    std::cout << " " << sum(bitcast(y.eval(), DType::u32)).item<uint64_t>();
  }
  std::cout << "\n";
}

// It is constructed before the runtime starts, so it is destroyed after anything of the runtime's.
// By then the CUDA driver has shut down, so a GPU's tensors can only be dropped.
struct UsedAtExit {
  ~UsedAtExit() {
    if (tensors.empty()) return;
    const Tensor& g = tensors[0];
    std::cout << "at exit " << sum(g * 2).item<float>();
    std::cout << ", and by new kernels " << max(sort(matmul(g, g)) - exp(g * 0)).item<float>()
              << "\n";
  }
  Tensors tensors;
} used_at_exit;

// A checkpoint in each format, now and again at exit.
struct Checkpoints {
  static int round_trips() {
    const ScratchFolder folder;
    int total = 0;
    for (const char* name : {"/last.npz", "/last.safetensors"}) {
      save_all(folder.path() + name, {{"x", full({}, 4, DType::i32, Device::cpu())}});
      total += load_all(folder.path() + name, Device::cpu()).at("x").item<int>();
    }
    return total;
  }
  ~Checkpoints() {
    if (wanted) std::cout << "saved at exit " << round_trips() << "\n";
  }
  bool wanted = false;
} checkpoints;

TEST(Child, SavesCheckpoints) {
  checkpoints.wanted = true;
  EXPECT_EQ(Checkpoints::round_trips(), 8);
}

TEST(Child, LeavesTensorsBehind) {
  thread_local const Tensor g = asarray({1.F, 2.F, 3.F, 4.F}, {2, 2});
  static const Tensor pending = matmul(g, g) + 1;
  used_at_exit.tensors = {g.to(Device::cpu()), (g + 1).eval(), g * 3};
  EXPECT_EQ(sum(g * 2).item<float>(), 20);
  std::thread([&] { thread_local const Tensor other = (pending * 2).eval(); }).join();
}

// Only the last of the process's std::ios_base::Init objects flushes this, and the library has
// some.
TEST(Child, LeavesOutputBuffered) {
  std::ios::sync_with_stdio(false);
  EXPECT_TRUE(std::cout << "buffered " << sum(asarray({1, 2, 3})).item<int>() << "\n");
}

class Processes : public DeviceTest {
 protected:
  [[nodiscard]] Variables variables() const {
    return {"BRAZE_DEVICE=" + device_name(), "BRAZE_CACHE_DIR=" + cache_.path()};
  }
  std::string run(const std::string& test) { return Process(test, variables()).finish(); }

  ScratchFolder cache_;
};
BRAZE_ON_EVERY_DEVICE(Processes);

TEST_P(Processes, ASecondOneCompilesNothing) {
  EXPECT_THAT(run("Computes"), HasSubstr("compiled 1, from disk 0"));
  EXPECT_THAT(run("Computes"), HasSubstr("compiled 0, from disk 1"));
}

TEST_P(Processes, ACutEntryIsCompiledAgain) {
  run("Computes");
  const fs::path entry = cache_.files().at(0);
  for (const uintmax_t size : {fs::file_size(entry) / 2, uintmax_t{0}}) {
    fs::resize_file(entry, size);
    EXPECT_THAT(run("Computes"), HasSubstr("compiled 1, from disk 0"));
  }
}

TEST_P(Processes, ManyMayRaceForOneEmptyCache) {
  std::list<Process> racers;
  // A GPU creates its contexts one after another.
  for (int i = 0; i < (on_gpu() ? 4 : 16); ++i) racers.emplace_back("Computes", variables());
  for (Process& racer : racers) racer.finish();
  EXPECT_EQ(cache_.files().size(), 1);
}

TEST_P(Processes, LoopsRunWithoutConditionalNodes) {
  Variables without = variables();
  without.emplace_back("BRAZE_CONDITIONAL_NODES=0");
  EXPECT_THAT(Process("CountsCollatzSteps", without).finish(), HasSubstr("PASSED  ] 1 test"));
}

TEST_P(Processes, NoRoomOnDiskFailsNothing) {
  if (on_opencl()) GTEST_SKIP() << "its drivers write files of their own";
  run("ComputesWithNoRoomForFiles");
  EXPECT_THAT(cache_.files(), ElementsAre());
}

TEST_P(Processes, GlobalAndThreadLocalTensorsExitCleanly) {
  EXPECT_THAT(run("LeavesTensorsBehind"), HasSubstr("at exit 20, and by new kernels 21"));
}

TEST_P(Processes, AGlobalMaySaveFilesAtExit) {
  EXPECT_THAT(run("SavesCheckpoints"), HasSubstr("saved at exit 8"));
}

TEST_P(Processes, BufferedOutputIsFlushedAtExit) {
  EXPECT_THAT(run("LeavesOutputBuffered"), HasSubstr("buffered 6"));
}

TEST(Environment, TheCacheIsInTheXdgFolderOrElseAtHome) {
  const ScratchFolder folder;
  const std::string home = "HOME=" + folder.path();
  Process("Computes", {"BRAZE_DEVICE=cpu", home, "XDG_CACHE_HOME=" + folder.path() + "/xdg"})
      .finish();
  EXPECT_TRUE(fs::exists(folder.path() + "/xdg/braze"));
  EXPECT_FALSE(fs::exists(folder.path() + "/.cache"));
  Process("Computes", {"BRAZE_DEVICE=cpu", home}).finish();
  EXPECT_TRUE(fs::exists(folder.path() + "/.cache/braze"));
}

TEST(Environment, AMissingOrUnusableHomeFailsNothing) {
  const ScratchFolder folder;
  std::ofstream(folder.path() + "/.cache") << "not a folder";
  EXPECT_THAT(Process("Computes", {"BRAZE_DEVICE=cpu"}).finish(), HasSubstr("compiled 1"));
  EXPECT_THAT(Process("Computes", {"BRAZE_DEVICE=cpu", "HOME=" + folder.path()}).finish(),
              HasSubstr("compiled 1"));
}

TEST(Environment, TheNumberOfWorkersChangesNoBit) {
  const auto bits_with = [](const std::string& threads) {
    const std::string text =
        Process("PrintsTheBitsOfLongSums", {"BRAZE_DEVICE=cpu", "BRAZE_NUM_THREADS=" + threads})
            .finish();
    const size_t start = text.find("bits ");
    return text.substr(start, text.find('\n', start) - start);
  };
  EXPECT_EQ(bits_with("1"), bits_with("8"));
}

TEST(Environment, ABadSettingIsAClearError) {
  const auto error_with = [](const Variables& variables) {
    return Process("Computes", variables).finish(1);
  };
  EXPECT_THAT(error_with({"BRAZE_DEVICE=gpu"}),
              HasSubstr("BRAZE_DEVICE is \"gpu\", but must be cpu, cuda or cuda:N"));
  EXPECT_THAT(error_with({"BRAZE_DEVICE=cuda:63"}), HasSubstr("cuda:63 is not available: "));
  EXPECT_THAT(error_with({"BRAZE_DEVICE=cpu", "BRAZE_NUM_THREADS=0"}),
              HasSubstr("BRAZE_NUM_THREADS is \"0\", but must be a whole number from 1 up"));
}

}  // namespace
}  // namespace braze::test
