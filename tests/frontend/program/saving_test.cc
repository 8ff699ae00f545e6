// Saved programs.
#include <fstream>

#include "frontend/program/replay.h"
#include "tests/support/device_test.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Bytes = std::vector<std::byte>;

BRAZE_DEVICE_SUITE(SavedPrograms);

Program small_program() {
  const Tensor table = asarray({10, 20, 30, 40}, Device::cpu());
  const auto f = [&](const Tensors& in) { return Tensors{take(table, in[0][slice(1, 3)]) + 1}; };
  return compile(f, {asarray({0, 0, 0}, Device::cpu())});
}
constexpr int kLineOfTake = __LINE__ - 3;

// With a valid checksum, as another program could write it.
Bytes bytes_of(const frontend::Recording& recording) {
  return frontend::make_program(recording).serialize();
}

auto is_refused(const char* reason) { return ThrowsMessage<Error>(HasSubstr(reason)); }

TEST_P(SavedPrograms, RunOnTheirInputsDeviceAndKeepTheirLines) {
  const ScratchFolder folder;
  small_program().save(folder.path() + "/p");
  const Program loaded = Program::load(folder.path() + "/p");
  const Tensor result = loaded(tensor<int>({9, 3, 0}))[0];
  EXPECT_EQ(result.device(), device());
  EXPECT_THAT(result.to_vector<int>(), ElementsAre(41, 11));
  EXPECT_THAT([&] { return loaded(tensor<int>({0, 4, 0}))[0].to_vector<int>(); },
              is_refused(("saving_test.cc:" + std::to_string(kLineOfTake) + ": take").c_str()));
  EXPECT_EQ(loaded.serialize(), small_program().serialize());
  EXPECT_EQ(folder.files().size(), 1);
  EXPECT_EQ(load_all(folder.path() + "/p").size(), 1);
}

TEST_P(SavedPrograms, GoOnFromWhereTheirGeneratorWas) {
  Generator random(8);
  const Tensor x = input({5});
  const Program program = compile(
      [&](const Tensors& in) { return Tensors{in[0] + random.uniform({5}, f32, device())}; }, {x});
  program(x);
  const Program loaded = Program::deserialize(program.serialize());
  for (int i = 0; i < 2; ++i) EXPECT_THAT(loaded(x), HasBitsOf(program(x)));
}

TEST_P(SavedPrograms, Version1StillOpens) {
  const Program program = Program::load(fixture("programs/version_1.braze"));
  const Tensors results =
      program(tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3}), tensor<int64_t>({1, -2}));
  ASSERT_EQ(results.size(), 4);
  EXPECT_THAT(results[0].to_vector<float>(), ElementsAre(12.5, 10.5, 30.5, 25.5));
  EXPECT_THAT(results[1].to_vector<float>(), ElementsAre(15, 6));
  EXPECT_THAT(results[2].to_vector<int>(), ElementsAre(0, 3, 4, -1, 6, 10));
  EXPECT_THAT(results[3], HasBitsOf(Generator(7).uniform({3}, f32, device())));
}

TEST(SavedProgram, IsRefusedIfCutOrAlteredAnywhere) {
  const Bytes whole = small_program().serialize();
  for (size_t i = 0; i < whole.size(); ++i) {
    EXPECT_THROW((void)Program::deserialize({whole.data(), i}), Error) << i;
    Bytes altered = whole;
    altered[i] ^= std::byte{1};
    EXPECT_THROW((void)Program::deserialize(altered), Error) << i;
  }
  Bytes altered = whole;
  altered.back() = std::byte{1};
  EXPECT_THAT([&] { return Program::deserialize(altered); }, is_refused("checksum"));
}

TEST(SavedProgram, FromANewerReleaseOrOfAnotherKindIsRefusedByName) {
  const Bytes whole = small_program().serialize();
  std::string text(reinterpret_cast<const char*>(whole.data()), whole.size());
  text.replace(text.find(R"("version":")"), 12, R"("version":"9)");
  const ScratchFolder folder;
  std::ofstream(folder.path() + "/newer") << text;
  EXPECT_THAT([&] { return Program::load(folder.path() + "/newer"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("/newer"), HasSubstr("newer release"))));
  save_all(folder.path() + "/w.safetensors", {{"w", asarray({1})}});
  EXPECT_THAT([&] { return Program::load(folder.path() + "/w.safetensors"); },
              is_refused("not a saved program"));
}

TEST(SavedProgram, ThatCouldReadOutOfBoundsIsRefused) {
  const Program program = small_program();
  const frontend::Recording& sound = frontend::recording_of(program);
  const int64_t offset_slot =
      std::ranges::find(sound.graph.nodes, ir::Op::kSlice, &ir::Node::op)->attributes[0];

  frontend::Recording changed = sound;
  changed.graph.scalars[offset_slot] = 2;
  EXPECT_THAT([&] { return Program::deserialize(bytes_of(changed)); }, is_refused("is invalid"));
  changed = sound;
  changed.captures[0] = asarray({1}, Device::cpu());
  EXPECT_THAT([&] { return Program::deserialize(bytes_of(changed)); }, is_refused("lacks"));
  changed = sound;
  changed.draws.push_back({std::make_shared<std::atomic<uint64_t>>(), offset_slot, 1});
  EXPECT_THAT([&] { return Program::deserialize(bytes_of(changed)); }, is_refused("bad slot"));
}

}  // namespace
}  // namespace braze::test
