// The application's CUDA stream, on which a thread can have its work queued. A device's work stays
// in one order: whenever it moves to another stream, that stream first waits for what came before.
#pragma once

#include <cstdint>

namespace braze::runtime {

struct CallerStream {
  void* handle = nullptr;  // a CUstream, of which null is one
  // Different for each scope that sets a stream, since handles get reused. 0: the device's own.
  uint64_t scope = 0;
};

// This thread's setting for a GPU that is open.
CallerStream& caller_stream(int gpu);

}  // namespace braze::runtime
