// The input is a whole .npy file, and also the header's line and the data of one.
#include "frontend/files/npy.h"
#include "tests/fuzz/fuzzing.h"

using namespace braze;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  const std::string start = std::string(frontend::kNpyMagic) + frontend::little_endian(2, 2);
  for (const std::string& file : {input, start + test::with_header_length(input, 4)}) {
    frontend::Source source = test::source_of(file);
    test::refuse_or([&] { frontend::read_npy(source, Device::cpu()); });
  }
  return 0;
}
