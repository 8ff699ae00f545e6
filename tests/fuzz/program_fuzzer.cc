// The input is a whole saved program. It is also a program's version, number of inputs, source
// lines, generators and graph, a line for each but the last, and is then given the right checksum.
#include "absl/strings/str_split.h"
#include "braze/creation.h"
#include "frontend/program/program_file.cc"  // NOLINT(bugprone-suspicious-include): for checksum_of
#include "frontend/program/replay.h"
#include "tests/fuzz/fuzzing.h"

using namespace braze;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  test::refuse_or([&] { std::ignore = Program::deserialize(std::as_bytes(std::span(input))); });

  std::vector<std::string> fields = absl::StrSplit(input, absl::MaxSplits('\n', 4));
  fields.resize(5);
  frontend::Safetensors file{.tensors = {{"constant.0", asarray({1.f, 2.f}, Device::cpu())}},
                             .metadata = {{"format", frontend::kFormat},
                                          {"version", fields[0]},
                                          {"inputs", fields[1]},
                                          {"lines", fields[2]},
                                          {"generators", fields[3]},
                                          {"graph", fields[4]}}};
  file.metadata["checksum"] = frontend::checksum_of(file);
  test::refuse_or([&] {
    std::string bytes;
    frontend::write_safetensors(file, [&](const void* part, int64_t count) {
      bytes.append(static_cast<const char*>(part), count);
    });
    frontend::Source source = test::source_of(bytes);
    std::ignore = frontend::make_program(frontend::read_recording(source)).serialize();
  });
  return 0;
}
