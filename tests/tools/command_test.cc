// `braze inspect`, `run`, `info` and `cache`, and the walk-through in the manual.
#include <nlohmann/json.hpp>
#include <regex>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "tests/support/device_test.h"
#include "tests/support/shell.h"
#include "tests/support/stages.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr const char* kGraph = R"(%w = f32[128,128] parameter {1, 16, 0}
%x = f32[128,128] parameter {0, 16, 0}
%a = f32[128,128] exp %x
%b = f32[128,128] exp %x
%c = f32[128,128] add %a, %b
%y = f32[128,128] matmul %c, %w
return %y
)";

class Inspect : public ::testing::Test {
 protected:
  Inspect() { shell_.write("g.ir", kGraph); }
  std::string view(const std::string& flags) {
    return shell_.output_of("braze inspect g.ir " + flags);
  }
  std::string error(const std::string& words) { return shell_.error_of("braze inspect " + words); }

  Shell shell_;
};

TEST_F(Inspect, TextIrIsExplainedInItsOwnLines) {
  EXPECT_THAT(view(""), AllOf(StartsWith("Plan for cpu"), HasSubstr("g.ir:5: %3 is stored"),
                              HasSubstr("the matmul on line 6 reads it")));
  const std::string clean = view("");
  shell_.write("g.ir", "\xEF\xBB\xBF" + std::regex_replace(kGraph, std::regex("\n"), "\r\n"));
  EXPECT_EQ(view(""), clean);
  shell_.write("g.ir", std::regex_replace(kGraph, std::regex("\n"), "  # a comment\r"));
  EXPECT_EQ(view(""), clean);
}

TEST_F(Inspect, OnlyTheNameOfATargetMakesACommentATarget) {
  const auto start_with = [&](const std::string& line) {
    shell_.write("g.ir", line + "\n" + kGraph);
  };
  for (const char* comment :
       {"# target is the loss", "# target loss", "# target sm_90 is faster", "# target"}) {
    start_with(comment);
    EXPECT_THAT(view(""), StartsWith("Plan for cpu")) << comment;
  }
  for (const char* comment : {"# target sm_90", "\xEF\xBB\xBF# target  sm_90 \r"}) {
    start_with(comment);
    EXPECT_THAT(view(""), StartsWith("Plan for sm_90")) << comment;
  }
  start_with("# target sm_9");
  EXPECT_THAT(error("g.ir"), HasSubstr("no target \"sm_9\""));
}

TEST_F(Inspect, EveryViewIsUtf8WhateverTheFileIsCalled) {
  const std::string name = "caf\351a.ir";
  shell_.write(name, std::regex_replace(kGraph, std::regex("\n"), "  # d\351j\340 vu\n"));
  std::vector<std::string> views = {"", "--show json", "--show dot", "--show graph"};
  if (shell_.has("dot")) views.emplace_back("--html page.html && cat page.html");
  for (const std::string& flags : views) {
    const nlohmann::json text = shell_.output_of(absl::StrCat("braze inspect ", name, " ", flags));
    EXPECT_NO_THROW((void)text.dump()) << flags;  // which takes only UTF-8
  }
  EXPECT_EQ(shell_.output_of("braze inspect " + name + " --show graph >g.ir && braze inspect g.ir"),
            shell_.output_of("braze inspect " + name));
}

TEST_F(Inspect, ShowsTheGraphAfterAnyPassAsAFileThatItReads) {
  EXPECT_EQ(occurrences(view("--show graph"), " exp "), 2);
  EXPECT_EQ(occurrences(view("--after dead-code"), " exp "), 1);
  EXPECT_THAT(view("--after dead-code"), HasSubstr(" matmul "));
  EXPECT_THAT(view("--after route"), HasSubstr(" gemm "));
  for (const std::string pass : {"simplify", "cse", "dead-code", "route", "one-pass", "pieces"}) {
    EXPECT_THAT(shell_.output_of("braze inspect --help"), HasSubstr(pass));
    EXPECT_THAT(view("--target sm_90 --after " + pass + " >after.ir && braze inspect after.ir"),
                AllOf(StartsWith("Plan for sm_90: 1 kernel, 1 library call"), HasSubstr("g.ir:5")));
  }
}

TEST_F(Inspect, ShowsTheKernelsInEachForm) {
  EXPECT_THAT(view("--show kernel-ir"), AllOf(StartsWith("# Step 1\n"), HasSubstr("exp")));
  EXPECT_THAT(view("--show llvm"), HasSubstr("define "));
  EXPECT_THAT(view("--show cuda --target sm_80 --step 1"), HasSubstr("__global__"));
  EXPECT_THAT(view("--show json"), HasSubstr(R"("kernel_count": 1)"));
  EXPECT_THAT(view("--show dot"), HasSubstr("subgraph cluster_2"));
  if (!tests_nvrtc()) GTEST_SKIP() << "no NVRTC";
  const auto ptx_from = [&](const std::string& compiler) {
    return shell_.output_of("BRAZE_CUDA_COMPILER=" + compiler +
                            " braze inspect g.ir --show ptx --target sm_90");
  };
  EXPECT_THAT(ptx_from("nvrtc"), AllOf(HasSubstr(".target sm_90"), HasSubstr("NVVM Compiler")));
  EXPECT_THAT(ptx_from("nvptx"), AllOf(HasSubstr(".target sm_90"), HasSubstr("LLVM NVPTX")));
  EXPECT_THAT(view("--show registers --target sm_90"),
              ContainsRegex("elementwise_exp_add +[0-9]+ +[1-9][0-9]* +0 +0 +0 +0  1\n"));
}

TEST_F(Inspect, NamesAMistake) {
  shell_.write("bad.ir", "%x = f32[2] iota\n%y = f32[2] expo %x\nreturn %y\n");
  shell_.write("binary", std::string("\x7f\0\1", 3));
  save_all(shell_.path("weights.safetensors"), {{"w", asarray({1}, Device::cpu())}});
  EXPECT_THAT(error(""), HasSubstr("give one file"));
  EXPECT_THAT(error("absent.ir"), HasSubstr("absent.ir: No such file"));
  EXPECT_THAT(error("."), HasSubstr("not a regular file"));
  EXPECT_THAT(error("bad.ir"), HasSubstr("bad.ir: line 2: expected an operation, found 'expo'"));
  EXPECT_THAT(error("binary"), HasSubstr("neither a saved program nor text IR"));
  EXPECT_THAT(error("weights.safetensors"), HasSubstr("not a saved program"));
  EXPECT_THAT(error("g.ir --target h100"), HasSubstr("no target \"h100\""));
  EXPECT_THAT(error("g.ir --show sass"), HasSubstr("no view 'sass'"));
  EXPECT_THAT(
      error("g.ir --after fold"),
      HasSubstr("there are inline, collectives, complex, segments, roll, solvers, simplify"));
  EXPECT_THAT(error("g.ir --show cuda"), HasSubstr("--target sm_90"));
  EXPECT_THAT(error("g.ir --show llvm --step 2"), HasSubstr("step 2 (gemm) is no kernel"));
  EXPECT_THAT(error("g.ir --show llvm --step 3"), HasSubstr("the plan has 2"));
  EXPECT_THAT(error("g.ir --profile"), HasSubstr("unknown flag --profile"));
  EXPECT_THAT(error("g.ir >/dev/full"), HasSubstr("cannot write to standard output"));
  EXPECT_THAT(error("--html g.ir"), HasSubstr("FILE --html PAGE"));
  EXPECT_THAT(error("g.ir --html ./g.ir"), HasSubstr("would replace"));
  EXPECT_THAT(shell_.error_of("b=$(command -v braze); PATH= $b inspect g.ir --html g.html"),
              HasSubstr("install the package graphviz"));
  EXPECT_EQ(contents_of(shell_.path("g.ir")), kGraph);
}

class RunCommand : public DeviceTest {
 protected:
  RunCommand() : shell_(device_name()) {
    const Tensor a = asarray({5.F, 7.F}, Device::cpu());
    const Tensor b = asarray({1.F, 2.F}, Device::cpu());
    const auto f = [&](const Tensors& in) { return Tensors{in[0] - in[1], sum(in[0] * b)}; };
    compile(f, {a, b}).save(shell_.path("p"));
    save(shell_.path("a.npy"), a);
    save_all(shell_.path("numbered.npz"), {{"arr_0", a}, {"arr_1", b}});
    save_all(shell_.path("c:named.safetensors"), {{"x:0", a}, {"b", b}});
  }

  Shell shell_;
};
BRAZE_ON_EVERY_DEVICE(RunCommand);

TEST_P(RunCommand, TakesInputsFromEachKindOfFile) {
  for (const std::string inputs : {"numbered.npz", "a.npy numbered.npz:arr_1",
                                   "c:named.safetensors:x:0 c:named.safetensors:b"}) {
    EXPECT_EQ(shell_.output_of("rm -f y.npz; braze run p " + inputs + " --output y.npz"), "");
    const NamedTensors outputs = load_all(shell_.path("y.npz"), Device::cpu());
    EXPECT_THAT(outputs.at("output_0").to_vector<float>(), ElementsAre(4, 5));
    EXPECT_EQ(outputs.at("output_1").item<float>(), 19);
  }
  EXPECT_THAT(shell_.output_of("braze run p numbered.npz"), ContainsRegex("output_1:\n.*19"));
}

TEST_P(RunCommand, ReadsOnlyTheNamedTensors) {
  const std::string header = R"({"q":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[0,1]},)"
                             R"("w":{"dtype":"F32","shape":[2],"data_offsets":[1,9]}})";
  shell_.write(
      "s", static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string(9, '\0'));
  shell_.write("index.json", R"({"weight_map": {"w": "s", "v": "absent"}})");
  for (const std::string input : {"s:w", "index.json:w"}) {
    shell_.output_of("rm -f y.npz; braze run p a.npy " + input + " --output y.npz");
    EXPECT_THAT(load_all(shell_.path("y.npz"), Device::cpu()).at("output_0").to_vector<float>(),
                ElementsAre(5, 7));
  }
}

TEST_P(RunCommand, NamesAFileOfAnotherKind) {
  shell_.write("lfs", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
  shell_.write("gguf", "GGUF\3");
  shell_.write("pt", "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.");
  for (const auto& [file, kind] :
       {std::pair("lfs", "a Git LFS pointer"), {"gguf", "a GGUF file"}, {"pt", "a PyTorch file"}}) {
    for (const std::string command : {"inspect @", "run @", "run p @", "run p @:w"}) {
      EXPECT_THAT(shell_.error_of("braze " + std::regex_replace(command, std::regex("@"), file)),
                  HasSubstr(absl::StrCat(file, ": this is ", kind)));
    }
  }
}

TEST_P(RunCommand, MakesTheFoldersOfTheCachePrivate) {
  shell_.output_of(
      "mkdir -m 755 home; umask 022; BRAZE_CACHE_DIR=$PWD/home/a/b/ braze run p numbered.npz");
  EXPECT_EQ(shell_.output_of("find home/a -type d -printf '%m\\n' | sort -u"), "700\n");
  EXPECT_EQ(shell_.output_of("stat -c %a home"), "755\n");
}

TEST_P(RunCommand, NumbersTheInputsOfTextIrByTheirAttribute) {
  shell_.write("g.ir", R"(%b = f32[2] parameter {1, 16, 1}
                          %a = f32[2] parameter {0, 4, 0}
                          %y = f32[2] divide %a, %b
                          return %y)");
  shell_.output_of("braze run g.ir numbered.npz --output y.npy");
  EXPECT_THAT(load(shell_.path("y.npy"), Device::cpu()).to_vector<float>(), ElementsAre(5, 3.5));
}

TEST_P(RunCommand, ProfilesOnMadeUpInputs) {
  shell_.write("g.ir", kGraph);
  EXPECT_THAT(shell_.output_of("braze run g.ir --random --profile"),
              AllOf(ContainsRegex("elementwise_exp_add +10 .* 128.0 KiB .*%  g.ir:3, 5\n"),
                    ContainsRegex("gemm +10 "), Not(HasSubstr("output_0"))));
}

TEST_P(RunCommand, NamesAMistake) {
  const auto error = [this](const std::string& words) {
    return shell_.error_of("braze run " + words);
  };
  save(shell_.path("ids.npy"), asarray({9}, Device::cpu()));
  shell_.write("take.ir", R"(%x = f32[2] parameter {0, 16, 0}
                             %i = i32[1] parameter {1, 16, 0}
                             %y = f32[1] gather %x, %i {-1}
                             return %y)");
  EXPECT_THAT(error("p a.npy"), HasSubstr("takes 2 inputs (f32[2], f32[2]), not 1; --random"));
  EXPECT_EQ(error("p a.npy ids.npy"),
            "braze run: input 1 is i32[1], but the program was compiled for f32[2]\n");
  EXPECT_THAT(error("p c:named.safetensors"), HasSubstr("holds b, x:0, in no order"));
  EXPECT_THAT(error("p a.npy numbered.npz:b"), HasSubstr("no tensor 'b', but arr_0, arr_1"));
  EXPECT_THAT(error("p a.npy b.npy"), HasSubstr("b.npy: No such file"));
  EXPECT_THAT(error("p numbered.npz --output y.npy"), HasSubstr("2 outputs"));
  EXPECT_THAT(error("p numbered.npz --device cuda:99"), HasSubstr("cuda:99"));
  EXPECT_THAT(error("take.ir a.npy ids.npy"), HasSubstr("take.ir:3: gather: an index is out of"));
}

TEST(Commands, EachHasHelpWithAnExample) {
  const Shell shell;
  for (const std::string name : {"inspect", "run", "info", "cache"}) {
    EXPECT_THAT(shell.output_of("braze --help"), HasSubstr("\n  " + name + " "));
    EXPECT_THAT(shell.output_of("braze " + name + " --help"),
                HasSubstr("Examples:\n  braze " + name));
  }
}

TEST(Info, SaysWhyADeviceIsUnavailable) {
  const Shell shell;
  EXPECT_THAT(shell.output_of("CUDA_VISIBLE_DEVICES= braze info"),
              AllOf(ContainsRegex("cpu .*threads? .the default."), ContainsRegex("LLVM +19"),
                    ContainsRegex("cuda:0 +unavailable: .*(driver|toolkit)")));
  EXPECT_THAT(shell.error_of("BRAZE_DEVICE=cuda:99 braze info"),
              HasSubstr("cuda:99 is not available"));
}

TEST(Cache, ClearsOnlyItsOwnFiles) {
  const Shell shell;
  shell.write("one.ir", "%x = i64[2] iota\nreturn %x\n");
  const std::string cache = "BRAZE_CACHE_DIR=c braze cache";
  EXPECT_THAT(shell.output_of(cache), HasSubstr("/c: 0 files, 0 bytes of at most"));
  shell.output_of(
      "BRAZE_CACHE_DIR=c braze run one.ir && cd c && cp */*.kernel . && "
      "for f in */*.kernel; do cp $f $f.old; touch ${f%/*}/notes; done");
  EXPECT_THAT(shell.output_of(cache), HasSubstr(": 1 file, "));
  EXPECT_THAT(shell.error_of(cache + " wipe"), HasSubstr("`clear`"));
  EXPECT_THAT(shell.output_of(cache + " clear"), HasSubstr("removed 1 file, "));
  EXPECT_THAT(shell.output_of(cache), HasSubstr(": 0 files"));
  EXPECT_EQ(occurrences(shell.output_of("find c -type f"), "\n"), 3);
}

// Times vary, and so does the folder that the compiler was given.
std::string steady(const std::string& text) {
  static const std::regex kFolder(R"([^ "\n]*examples/)");
  static const std::regex kMeasured(R"([0-9.]+ (us|ms|s)\b.*%)");
  const std::string plain = std::regex_replace(text, kFolder, "");
  return std::regex_replace(std::regex_replace(plain, kMeasured, "TIMES"), std::regex(" +"), " ");
}

// Runs each "$ command" of the page's console blocks. It must print the lines that follow it, in
// that order; "..." stands for any others.
TEST(Manual, TheWalkThroughIsWhatHappens) {
  const std::string page = contents_of(BRAZE_DOCS "/inspection.md");
  const Shell shell;
  if (page.empty() || !shell.has("dot")) GTEST_SKIP() << "needs the source tree and Graphviz";
  bool in_block = false;
  int commands = 0;
  std::string rest;
  for (const absl::string_view row : absl::StrSplit(page, '\n')) {
    const std::string line(row);
    if (line.starts_with("```")) {
      in_block = line == "```console";
    } else if (in_block && line.starts_with("$ ")) {
      rest = steady(shell.output_of("exec 2>&1; " + line.substr(2)));
      ++commands;
    } else if (in_block && absl::StripAsciiWhitespace(line) != "...") {
      const std::string expected = steady(line) + "\n";
      ASSERT_THAT(rest, HasSubstr(expected));
      rest.erase(0, rest.find(expected) + expected.size());
    }
  }
  EXPECT_GE(commands, 5);
}

}  // namespace
}  // namespace braze::test
