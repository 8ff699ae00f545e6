// Named ranges around plans and steps, for a profiler such as Nsight Systems.
#pragma once

#include <string>

#include "runtime/device/registry.h"

namespace braze::runtime {

// The tool of whichever back end's profiler the process runs under, or null. It marks the work of
// every device.
inline const RangeTool* attached_range_tool() {
  for (const Backend* backend : backends()) {
    if (const RangeTool* tool = backend->range_tool()) return tool;
  }
  return nullptr;
}

// Without a tool, nothing.
class Range {
 public:
  Range(const RangeTool* tool, const std::string& label) : tool_(tool) {
    if (tool_ != nullptr) [[unlikely]] {
      tool_->push(label);
    }
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() {
    if (tool_ != nullptr) tool_->pop();
  }

 private:
  const RangeTool* tool_;
};

}  // namespace braze::runtime
