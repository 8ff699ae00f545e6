// The safetensors format: the length of a JSON header, the header, and the tensors' elements.
#pragma once

#include <map>
#include <string>

#include "braze/files.h"
#include "frontend/files/io.h"
#include "frontend/files/selection.h"

namespace braze::frontend {

struct Safetensors {
  NamedTensors tensors;
  std::map<std::string, std::string> metadata;
};

// Both check the whole header and the layout. A tensor that is not read may have any type.
Names names_in_safetensors(Source& source);
Safetensors read_safetensors(Source& source, Device device, const Selection& wanted = {});
void write_safetensors(const Safetensors& contents, Sink sink);

// Comes before parsing JSON, where each bracket costs a hundred bytes. `what` names the text.
void check_nesting(const std::string& json, const char* what, const Source& source);

}  // namespace braze::frontend
