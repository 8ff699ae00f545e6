#pragma once

#include "runtime/calls/library_call.h"

namespace braze::runtime {

// Cuts a call's workspace into aligned arrays.
class WorkspaceLayout {
 public:
  // The offset of a new array.
  template <class T>
  int64_t reserve(int64_t count) {
    const int64_t offset = bytes_;
    bytes_ += ir::round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment);
    return offset;
  }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  template <class T>
  static T* at(const CallFrame& frame, int64_t offset) {
    return reinterpret_cast<T*>(frame.workspace + offset);
  }

 private:
  static constexpr int64_t kAlignment = 256;
  int64_t bytes_ = 0;
};

}  // namespace braze::runtime
