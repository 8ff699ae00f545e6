// `braze run`: runs a saved program, a dump or text IR on tensors from files.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <stdexcept>

#include "absl/flags/declare.h"
#include "absl/flags/flag.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "braze/braze.h"
#include "frontend/device/transfer.h"
#include "frontend/files/formats.h"
#include "frontend/program/replay.h"
#include "support/readable.h"
#include "tools/commands/command.h"
#include "tools/commands/graph_file.h"

ABSL_DECLARE_FLAG(std::string, device);
ABSL_FLAG(std::string, output, "", "save the outputs in this .npy, .npz or .safetensors file");
ABSL_FLAG(bool, random, false, "make up the inputs not given: floats in [0, 1), and otherwise 0");
ABSL_FLAG(bool, profile, false, "time each step over ten more runs, and print no outputs");

namespace braze::tools {
namespace {

namespace fs = std::filesystem;

constexpr int kProfiledRuns = 10;

constexpr std::string_view kRunUsage = R"(Usage: braze run [FLAG...] FILE [INPUT...]

Runs a saved program, a dump or text IR, and prints or saves its outputs. They are saved as
output_0, output_1 and so on. The inputs are taken in order, and each INPUT is one of:
  x.npy         one tensor
  data.npz:x    the tensor of that name in a .npz or .safetensors file, or an index of shards
  data.npz      all of its tensors, if their names are numbered from 0, like arr_0 and arr_1

Examples:
  braze run model.braze x.npy weights.safetensors:w --output y.npy
  braze run dump/001-model-41-5f0c2a9e.ir --random --profile
)";

// Nothing else in a file says which tensor is which input.
Tensors in_numbered_order(const std::string& path) {
  const NamedTensors named = load_all(path, default_device(), Location());
  if (named.empty()) throw std::invalid_argument(path + " holds no tensor");
  if (named.size() == 1) return {named.begin()->second};
  const std::string& first = named.begin()->first;
  const std::string stem = first.substr(0, first.find_last_not_of("0123456789") + 1);
  Tensors tensors;
  while (tensors.size() < named.size()) {
    const auto found = named.find(absl::StrCat(stem, tensors.size()));
    if (found == named.end()) {
      throw std::invalid_argument(
          absl::StrCat(path, " holds ", absl::StrJoin(names_in(path, Location()), ", "),
                       ", in no order; name each input, as in ", path, ":", first));
    }
    tensors.push_back(found->second);
  }
  return tensors;
}

Tensors read_input(const std::string& word) {
  // Both a path and a name may hold colons, so the path is the longest part that exists.
  std::error_code absent;
  size_t end = word.size();
  while (end != std::string::npos && end > 0 && !fs::exists(word.substr(0, end), absent)) {
    end = word.rfind(':', end - 1);
  }
  if (end == 0 || end >= word.size()) {
    if (frontend::identify(frontend::Source::file(word)) != frontend::Format::kNpy) {
      return in_numbered_order(word);
    }
    return {load(word, default_device(), Location())};
  }
  const std::string path = word.substr(0, end);
  const std::string name = word.substr(end + 1);
  const std::vector<std::string> names = names_in(path, Location());
  if (std::ranges::count(names, name) == 0) {
    throw std::invalid_argument(path + " has no tensor '" + name + "', but " +
                                absl::StrJoin(names, ", "));
  }
  return {load_some(path, {name}, default_device(), Location()).at(name)};
}

Tensors read_inputs(const frontend::Recording& recording, std::span<const std::string> words) {
  Tensors inputs;
  for (const std::string& word : words) {
    std::ranges::move(read_input(word), std::back_inserter(inputs));
  }
  Generator random(0);
  std::vector<std::string> types;
  for (int number = 0; number < recording.input_count; ++number) {
    const ir::Type& type = recording.graph[number].type;
    types.push_back(ir::to_string(type));
    if (number < std::ssize(inputs) || !absl::GetFlag(FLAGS_random)) continue;
    const Shape shape = frontend::make_shape(type.shape);
    const DType dtype = frontend::from_ir(type.dtype);
    const Tensor made =
        ir::is_float(type.dtype) ? random.uniform(shape, dtype) : zeros(shape, dtype);
    inputs.push_back(made.eval());
  }
  if (inputs.size() == types.size()) return inputs;
  throw std::invalid_argument(
      absl::StrCat("the program takes ", support::counted(std::ssize(types), "input", "inputs"),
                   " (", absl::StrJoin(types, ", "), "), not ", inputs.size(),
                   inputs.size() < types.size() ? "; --random makes up the rest" : ""));
}

// Checked before the run, which may be long.
bool saves_as_npy(const fs::path& path, size_t outputs) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".npz" || extension == ".safetensors") return false;
  if (extension != ".npy") {
    throw std::invalid_argument("--output must end in .npy, .npz or .safetensors");
  }
  if (outputs == 1) return true;
  throw std::invalid_argument(absl::StrCat("the program has ", outputs,
                                           " outputs, which need a .npz or .safetensors file"));
}

int run_file(const std::vector<std::string>& arguments) {
  if (arguments.empty()) throw std::invalid_argument("give a file; see `braze run --help`");
  if (const std::string name = absl::GetFlag(FLAGS_device); !name.empty()) {
    setenv("BRAZE_DEVICE", name.c_str(), 1);
  }

  const Program program = program_of(read_graph_file(arguments[0]));
  const frontend::Recording& recording = frontend::recording_of(program);
  const std::string path = absl::GetFlag(FLAGS_output);
  const bool as_npy = !path.empty() && saves_as_npy(path, recording.graph.outputs.size());
  const Tensors inputs = read_inputs(recording, std::span(arguments).subspan(1));

  NamedTensors outputs;
  for (const Tensor& output : program(inputs)) {
    const std::string name = absl::StrCat("output_", outputs.size());
    outputs[name] = output;
    uint64_t element = 0;  // reading one throws if a check has failed
    frontend::download(output, 0, std::min<int64_t>(output.size(), 1), &element);
    if (!path.empty() || absl::GetFlag(FLAGS_profile)) continue;
    std::cout << name << ":\n" << output << "\n";
  }
  if (as_npy) save(path, outputs.begin()->second);
  if (!as_npy && !path.empty()) save_all(path, outputs);
  outputs.clear();
  if (absl::GetFlag(FLAGS_profile)) {
    std::cout << profile([&] {
                   for (int i = 0; i < kProfiledRuns; ++i) program(inputs);
                 }).text();
  }
  return 0;
}

// Errors should name the lines of the user's program, and none of this file.
int run_main(const std::vector<std::string>& arguments) {
  return frontend::without_caller([&] { return run_file(arguments); });
}

}  // namespace

Command run_command() {
  return {.name = "run",
          .summary = "run or profile a program on tensors from files",
          .usage = kRunUsage,
          .flags = {"device", "output", "random", "profile"},
          .run = &run_main};
}

}  // namespace braze::tools
