#include <sys/resource.h>

#include <csignal>

#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;

Checkpoint state_at(int step) {
  return {{"rows", {shard(reshape(arange(35, DType::f32), {7, 5}) + step), 0}},
          {"few columns", {shard(reshape(arange(6).astype(DType::bf16), {3, 2}), 1), -1}},
          {"step", {full({}, step, DType::i64), none}}};
}

void expect_state(const fs::path& folder, int step) {
  const Checkpoint loaded = load_checkpoint(folder);
  ASSERT_EQ(loaded.size(), 3);
  for (const auto& [name, part] : state_at(step)) {
    EXPECT_THAT(loaded.at(name).tensor, HasBitsOf(part.tensor)) << name;
    EXPECT_EQ(loaded.at(name).tensor.device(), default_device());
  }
  EXPECT_EQ(loaded.at("few columns").axis, 1);
  EXPECT_EQ(loaded.at("step").axis, std::nullopt);
}

TEST(AsRank, DISABLED_TakesAStep) {
  int step = 0;
  if (has_checkpoint("run")) {
    step = load_checkpoint("run").at("step").tensor.item<int>();
    expect_state("run", step);
  }
  save_checkpoint("run", state_at(step + 1));
}

TEST(Checkpoints, LoadWithAnotherNumberOfRanks) {
  const Shell shell;
  for (const int count : {3, 2, 4, 4}) shell.output_of(mpirun(count) + as_rank("TakesAStep"));
  expect_state(shell.path("run"), 4);
  EXPECT_EQ(shell.output_of("cd run; ls -A . shards-4 | xargs"),
            ".: checkpoint.json shards-4 shards-4: rank-0.safetensors rank-1.safetensors "
            "rank-2.safetensors rank-3.safetensors\n");
}

TEST(Checkpoints, OfVersion1Load) { expect_state(fixture("checkpoints/version_1"), 1); }

// A file may be no longer than this, so the limit strikes in the middle of a shard.
void save_past_a_limit() {
  const Checkpoint large = {{"x", {ones({1 << 20}).eval(), 0}}};
  const rlimit limit{1 << 20, 1 << 20};
  if (rank() == 1) setrlimit(RLIMIT_FSIZE, &limit);
  save_checkpoint("run", large);
}

TEST(AsRank, DISABLED_IsKilledWhileSaving) {
  signal(SIGXFSZ, [](int /*number*/) { raise(SIGKILL); });
  save_past_a_limit();
}

TEST(AsRank, DISABLED_FailsToSave) {
  signal(SIGXFSZ, SIG_IGN);
  EXPECT_REFUSED(save_past_a_limit(), "rank 1: run/shards-3/rank-1.safetensors: File too large");
  const Part part{ones({2, 2 + rank()}), 0};
  EXPECT_REFUSED(save_checkpoint("run", {{"x", part}}),
                 R"(rank 0: "x" f32[*,2]; rank 1: "x" f32[*,3])");
  EXPECT_REFUSED(save_checkpoint("run", rank() == 0 ? Checkpoint() : state_at(0)),
                 "rank 0: nothing more");
  EXPECT_REFUSED(save_checkpoint("run", {{"x", {ones({2}), rank()}}}), "rank 1: axis 1");
}

TEST(Checkpoints, ASaveThatIsKilledOrFailsLeavesTheLastOne) {
  const Shell shell;
  shell.output_of(mpirun(2) + as_rank("TakesAStep"));
  EXPECT_THAT(shell.run(mpirun(2) + as_rank("IsKilledWhileSaving")).out, HasSubstr("signal 9"));
  shell.output_of(mpirun(2) + as_rank("FailsToSave"));
  expect_state(shell.path("run"), 1);
  save_checkpoint(shell.path("run"), state_at(2));
  EXPECT_EQ(shell.output_of("ls -A run | xargs"), "checkpoint.json shards-3\n");
}

TEST(Checkpoints, DamageIsNamedAndOtherFilesAreKept) {
  const Shell shell;
  const std::string folder = shell.path("run");
  EXPECT_FALSE(has_checkpoint(folder));
  EXPECT_REFUSED(load_checkpoint(folder), "holds no checkpoint");
  save_checkpoint(folder, state_at(1));
  shell.write("run/shards-1/notes", "mine");
  save_checkpoint(folder, state_at(2));
  EXPECT_EQ(shell.output_of("ls run/shards-1"), "notes\n");

  const std::string text = contents_of(folder + "/checkpoint.json");
  const auto damage = [&](const std::string& from, const std::string& to) {
    shell.write("run/checkpoint.json", std::string(text).replace(text.find(from), from.size(), to));
    return error_of([&] { (void)load_checkpoint(folder); });
  };
  EXPECT_EQ(damage("{", "\xEF\xBB\xBF{\r\n"), "no error");
  EXPECT_THAT(damage("[7]", "[8]"), HasSubstr("which does not fit the checkpoint"));
  EXPECT_THAT(damage("[7]", "[-7]"), HasSubstr("lengths of \"rows\" are invalid"));
  EXPECT_THAT(damage("\"generation\":2", "\"generation\":5"),
              HasSubstr("shards-5/rank-0.safetensors"));
  EXPECT_THAT(damage("\"version\":1", "\"version\":2"), HasSubstr("format version 2"));
  EXPECT_THAT(damage("}", ""), HasSubstr("it is damaged"));
  EXPECT_THAT(damage("braze.checkpoint", "other"), HasSubstr("has not written this file"));
  EXPECT_REFUSED(save_checkpoint(folder, state_at(3)), "has not written this file");
}

}  // namespace
}  // namespace braze::test
