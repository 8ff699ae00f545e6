// A saved program is a safetensors file: its tensors are the captures, and its metadata the rest.
// docs/files.md describes the format, which every later release must still read.
#pragma once

#include "frontend/files/io.h"
#include "frontend/trace/recording.h"

namespace braze::frontend {

// Both throw at the current call.
void write_recording(const Recording& recording, Sink sink);
Recording read_recording(Source& source);

}  // namespace braze::frontend
