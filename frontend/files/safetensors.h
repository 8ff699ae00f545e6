// The safetensors format: the length of a JSON header, the header, and the tensors' elements.
#pragma once

#include <map>
#include <string>

#include "braze/files.h"
#include "frontend/files/io.h"

namespace braze::frontend {

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

Safetensors read_safetensors(Source& source, Device device);
void write_safetensors(const Safetensors& contents, Sink sink);

}  // namespace braze::frontend
