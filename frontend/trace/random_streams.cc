#include "frontend/trace/random_streams.h"

#include <algorithm>
#include <utility>

#include "braze/operators.h"
#include "frontend/trace/evaluate.h"
#include "frontend/trace/trace.h"

namespace braze::frontend {
namespace {

constinit thread_local TracedDraws* innermost = nullptr;

}  // namespace

TracedDraws::TracedDraws() : outer_(std::exchange(innermost, this)) {}
TracedDraws::~TracedDraws() { innermost = outer_; }
bool TracedDraws::active() { return innermost != nullptr; }

Tensor take_streams(const StreamCounter& counter, uint64_t count, Device device) {
  if (innermost == nullptr) return scalar(counter->fetch_add(count), DType::u64, {}, device);
  std::vector<TracedDraws::Entry>& entries = innermost->entries_;
  auto entry = std::ranges::find_if(entries, [&](const TracedDraws::Entry& known) {
    return known.counter == counter && known.first.device() == device;
  });
  if (entry == entries.end()) {
    entry =
        entries.insert(entry, {.counter = counter, .first = placeholder(DType::u64, {}, device)});
  }
  const uint64_t earlier = std::exchange(entry->count, entry->count + count);
  return earlier == 0 ? entry->first : entry->first + earlier;
}

}  // namespace braze::frontend
