#include "tests/support/simulator/memory.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_format.h"
#include "tests/support/simulator/arithmetic.h"

namespace braze::test {
namespace {

[[noreturn]] void fail(const Touch& touch, std::string_view what) {
  throw ThreadFault{touch.thread, absl::StrFormat("bytes [%d, %d) %s", touch.byte,
                                                  touch.byte + touch.size, what)};
}

void check_bounds_and_alignment(const Touch& access, int64_t length, int alignment) {
  if (access.byte < 0 || access.byte + access.size > length) {
    fail(access, absl::StrFormat("are out of bounds of %d bytes", length));
  }
  if ((access.byte & (access.size - 1)) != 0 || access.size > alignment) {
    fail(access, absl::StrFormat("are misaligned in memory aligned to %d", alignment));
  }
}

}  // namespace

void GlobalMemory::check(const Touch& access, bool is_load) const {
  const int64_t length = argument_.length;
  check_bounds_and_alignment(access, is_load ? ir::round_up(length, argument_.alignment) : length,
                             argument_.alignment);
}

bool GlobalMemory::belongs_to_another(const Touch& element, int64_t block) const {
  if (block < 0 || writers_.empty()) return false;
  const int32_t writer = writers_[element.byte / element.size];
  return writer >= 0 && writer != block;
}

ir::Bits GlobalMemory::read(const Touch& element, int64_t block) const {
  // Padding is a NaN, or as good as one: it spoils any result that depends on it.
  if (element.byte >= argument_.length) return ~ir::Bits{0} >> (64 - 8 * element.size);
  const SimulatedBuffer& buffer = *argument_.buffer;
  const int64_t at = argument_.offset + element.byte;
  if (!buffer.written.empty() &&
      (buffer.written[at] == 0 || buffer.written[at + element.size - 1] == 0)) {
    fail(element, "are read before anything has written them");
  }
  if (belongs_to_another(element, block)) {
    fail(element, "come from another block, but the load is not coherent");
  }
  ir::Bits bits = 0;
  std::memcpy(&bits, &buffer.bytes[at], element.size);
  return bits;
}

void GlobalMemory::write(const Touch& element, ir::Bits bits, int64_t block) {
  SimulatedBuffer& buffer = *argument_.buffer;
  const int64_t at = argument_.offset + element.byte;
  if (belongs_to_another(element, block) &&
      std::memcmp(&buffer.bytes[at], &bits, element.size) != 0) {
    fail(element, "race with another block, which stores a different value");
  }
  if (block >= 0) {
    if (writers_.empty()) writers_.resize(argument_.length / element.size, -1);
    writers_[element.byte / element.size] = static_cast<int32_t>(block);
  }
  std::memcpy(&buffer.bytes[at], &bits, element.size);
  if (!buffer.written.empty()) std::fill_n(&buffer.written[at], element.size, 1);
}

void SharedMemory::check(const Touch& access) const {
  check_bounds_and_alignment(access, std::ssize(bytes_), ir::kMaxAlignment);
}

bool SharedMemory::Visit::races_with(int visitor, const SharedClock& clock) const {
  const int own_warp = visitor / clock.warp_size;
  return time == clock.now && thread != visitor && role_time >= clock.awaited[clock.role][role] &&
         (warp != own_warp || warp_time == clock.of_warp[own_warp]);
}

void SharedMemory::Visit::record(int visitor, const SharedClock& clock) {
  const int own_warp = visitor / clock.warp_size;
  thread = races_with(visitor, clock) ? kSeveral : visitor;
  warp = time == clock.now && warp != own_warp ? kSeveral : own_warp;
  time = clock.now;
  warp_time = clock.of_warp[own_warp];
  role = clock.role;
  role_time = clock.of_role[role];
}

ir::Bits SharedMemory::read(const Touch& element, const SharedClock& clock) {
  for (int i = 0; i < element.size; ++i) {
    History& history = history_[element.byte + i];
    const Visit& write = history.write;
    if (write.time < clock.block_start) fail(element, "are read before anything has written them");
    // Several threads can only have written equal values, and this one may be among them.
    if (write.races_with(element.thread, clock) && write.thread != kSeveral) {
      fail(element, absl::StrFormat("race with the write of thread %d", write.thread));
    }
    if (history.atomic.races_with(element.thread, clock))
      fail(element, "race with another thread's atomic");
    history.read.record(element.thread, clock);
  }
  ir::Bits bits = 0;
  std::memcpy(&bits, &bytes_[element.byte], element.size);
  return bits;
}

ir::Bits SharedMemory::read_anything(const Touch& element, const SharedClock& clock) {
  return history_[element.byte].write.time < clock.block_start ? ~ir::Bits{0}
                                                               : read(element, clock);
}

void SharedMemory::write(const Touch& element, ir::Bits bits, const SharedClock& clock) {
  const bool changes = std::memcmp(&bytes_[element.byte], &bits, element.size) != 0;
  const auto by_another = [&](const Visit& visit) {
    return visit.races_with(element.thread, clock);
  };
  for (int i = 0; i < element.size; ++i) {
    History& history = history_[element.byte + i];
    if (by_another(history.read)) fail(element, "race with another thread's read");
    if (changes && by_another(history.write)) fail(element, "race with another thread's write");
    if (by_another(history.atomic)) fail(element, "race with another thread's atomic");
    history.write.record(element.thread, clock);
  }
  std::memcpy(&bytes_[element.byte], &bits, element.size);
}

ir::Bits SharedMemory::update_atomically(const Touch& element,
                                         absl::FunctionRef<ir::Bits(ir::Bits)> update,
                                         const SharedClock& clock) {
  for (int i = 0; i < element.size; ++i) {
    History& history = history_[element.byte + i];
    if (history.write.time < clock.block_start)
      fail(element, "are updated before anything has written them");
    if (history.read.races_with(element.thread, clock) ||
        history.write.races_with(element.thread, clock)) {
      fail(element, "race with another thread's plain access");
    }
    history.atomic.record(element.thread, clock);
  }
  ir::Bits old = 0;
  std::memcpy(&old, &bytes_[element.byte], element.size);
  const ir::Bits sum = update(old);
  std::memcpy(&bytes_[element.byte], &sum, element.size);
  return old;
}

}  // namespace braze::test
