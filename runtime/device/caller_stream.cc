#include "runtime/device/caller_stream.h"

#include <array>

#include "runtime/device/device_id.h"

namespace braze::runtime {

CallerStream& caller_stream(int gpu) {
  static constinit thread_local std::array<CallerStream, kMaxDevices> streams;
  return streams[gpu];
}

}  // namespace braze::runtime
