#include <atomic>

#include "braze/interop.h"
#include "frontend/device/devices.h"
#include "frontend/trace/call.h"
#include "runtime/device/caller_stream.h"

namespace braze {
namespace {

constinit std::atomic<uint64_t> stream_scopes = 0;

}  // namespace

using namespace frontend;

ScopedStream::ScopedStream(CUstream_st* stream, Device device, Location location)
    : device_(device) {
  const Call call("ScopedStream", location);
  if (id_of(device).kind != ir::BackendKind::kCuda)
    fail("a CUDA stream needs a GPU with CUDA, not ",
         device == Device::cpu() ? "the CPU" : describe(device));
  const runtime::CallerStream outer =
      std::exchange(runtime::caller_stream(open(device).id().ordinal),
                    {.handle = stream, .scope = ++stream_scopes});
  outer_stream_ = outer.handle;
  outer_scope_ = outer.scope;
}

ScopedStream::~ScopedStream() {
  runtime::caller_stream(id_of(device_).ordinal) = {.handle = outer_stream_, .scope = outer_scope_};
}

}  // namespace braze
