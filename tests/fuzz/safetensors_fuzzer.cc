// The input is a whole .safetensors file, and also the header's line and the data of one.
#include "frontend/files/safetensors.h"
#include "tests/fuzz/fuzzing.h"

using namespace braze;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  for (const std::string& file : {input, test::with_header_length(input, 8)}) {
    frontend::Source source = test::source_of(file);
    test::refuse_or([&] { frontend::read_safetensors(source, Device::cpu()); });
  }
  return 0;
}
