// What each release has saved still opens, and gives what it gave.
#include <set>

#include "absl/strings/str_cat.h"
#include "braze/transforms.h"
#include "frontend/program/replay.h"
#include "frontend/program/saved_graph.h"
#include "ir/function.h"
#include "tests/support/graphs.h"
#include "tests/support/product_checks.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::HasSubstr;

std::vector<std::filesystem::path> saved_by_version(int version) {
  std::vector<std::filesystem::path> paths;
  for (const auto& entry :
       std::filesystem::directory_iterator(fixture(absl::StrCat("programs/version_", version)))) {
    if (entry.path().extension() == ".braze") paths.push_back(entry.path());
  }
  return paths;
}

Tensors numbered(const NamedTensors& tensors, const char* prefix) {
  Tensors list;
  while (tensors.contains(absl::StrCat(prefix, list.size())))
    list.push_back(tensors.at(absl::StrCat(prefix, list.size())));
  return list;
}

// The results were saved on one CPU. Other devices and other maths libraries round differently.
void expect_saved_results(const Program& program, std::filesystem::path path, Device device) {
  const NamedTensors saved = load_all(path.replace_extension(".safetensors"), device);
  const Tensors expected = numbered(saved, "output.");
  const Tensors results = program(numbered(saved, "input."));
  ASSERT_EQ(results.size(), expected.size());
  for (size_t i = 0; i < results.size(); ++i) {
    SCOPED_TRACE(absl::StrCat("output ", i));
    ASSERT_EQ(results[i].dtype(), expected[i].dtype());
    if (isdtype(expected[i].dtype(), "real floating")) {
      EXPECT_LE(relative_error(results[i], expected[i]), few_roundings(expected[i].dtype()));
    } else {
      EXPECT_THAT(results[i], HasBitsOf(expected[i]));
    }
  }
}

BRAZE_DEVICE_SUITE(Formats);

TEST_P(Formats, EachFixtureGivesItsResultsAndCanBeSavedAgain) {
  for (int version = 1; version <= frontend::kFormatVersion; ++version) {
    for (const std::filesystem::path& path : saved_by_version(version)) {
      SCOPED_TRACE(path.string());
      const Program program = Program::load(path);
      const Program resaved = Program::deserialize(program.serialize());
      if (path.stem() == "cuda_source" && !on_cuda()) {
        EXPECT_THAT(explain(resaved, "sm_90").text(), HasSubstr("kernel split"));
        continue;
      }
      expect_saved_results(program, path, device());
      expect_saved_results(resaved, path, device());
    }
  }
}

TEST_P(Formats, ASavedProgramKeepsItsRulesForDerivatives) {
  const Program program = Program::load(fixture("programs/version_2/rules.braze"));
  EXPECT_THAT(
      grad([&](const Tensors& x) { return program(x)[0]; }, {tensor<float>({-200, 0, 2.25})})[0],
      HasValues<float>({1, 2, 2}));
}

TEST(Format, TheLatestFixturesUseEverySavedOperation) {
  std::set<std::string_view> unused;
  for (const ir::OpInfo& info : ir::kOps) {
    if (ir::is_saved(info.op)) unused.insert(info.name);
  }
  for (const std::filesystem::path& path : saved_by_version(frontend::kFormatVersion)) {
    const ir::Graph graph = frontend::recording_of(Program::load(path)).graph;
    for (const ir::Graph& each : {graph, ir::inline_calls(graph)}) {
      for (const ir::Node& node : each.nodes) unused.erase(ir::name(node.op));
    }
  }
  EXPECT_THAT(unused, ::testing::IsEmpty());
}

std::string loaded_as(const std::string& text, int version) {
  const absl::StatusOr<ir::Graph> graph = frontend::load_graph(text, version);
  return graph.ok() ? listing(*graph) : graph.status().ToString();
}

// The second output is empty, and so shares the first one's offset.
TEST(Format, AKernelOfVersion1GetsAResultForEachOutput) {
  const std::string start = "source 0 k \"\"\n%x = f32[4] parameter {0, 16, 0}\n";
  const std::string call = "%y = u32[128] custom_kernel %x {0, 1, 1, 1, 1, 1, 1, 0, 0, 1, ";
  EXPECT_EQ(loaded_as(start + call + "0, 0, 256}\nreturn %y", 1), listing(start + R"(
    %k = (u32[64], u32[64], u32[64]) custom_kernel %x {0, 1, 1, 1, 1, 1, 1, 0, 1, 1}
    %a = u32[64] result %k {0}
    %b = u32[64] result %k {1}
    %first = u32[64] or %a, %b
    %c = u32[64] result %k {2}
    %y = u32[128] concat %first, %c {0}
    return %y)"));
  for (const char* offsets : {"256", "0, 512", "0, 2", "-256, 0"}) {
    EXPECT_THAT(loaded_as(start + call + offsets + "}\nreturn %y", 1),
                HasSubstr("line 3: custom_kernel does not have the form"));
  }
}

TEST(Format, HoldsOnlySavedOperations) {
  const std::string body = "%x = f32[4] parameter {0}\n%y = f32[1] sum_exp %x {0}\nreturn %y\n";
  EXPECT_THAT(loaded_as(body, 2), HasSubstr("line 2: a saved program cannot hold sum_exp"));
  EXPECT_THAT(loaded_as("function 0 f {\n" + body + "}\nreturn", 2),
              HasSubstr("line 3: a saved program cannot hold"));
  EXPECT_THAT(loaded_as("scalars 1\nguard $0 == 1\nreturn", 2), HasSubstr("cannot hold guards"));
  EXPECT_THAT(loaded_as("%x = f32[] parameter {0, 16, 1}\nreturn %x", 2),
              HasSubstr("number of attributes"));
}

}  // namespace
}  // namespace braze::test
