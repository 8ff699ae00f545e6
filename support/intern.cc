#include "support/intern.h"

#include <map>
#include <mutex>
#include <string>

#include "support/fork_gate.h"

namespace braze::support {

const InternedLine& intern(std::string_view text, uint32_t line) {
  static constexpr InternedLine kUnnamed = {"(unnamed)", 0};
  constexpr int64_t kEntryBytes = 128;  // about, with a map's node
  static constinit std::mutex mutex;
  static constinit int64_t bytes = 0;
  static auto* const texts =
      new std::map<std::string, std::map<uint32_t, InternedLine>, std::less<>>;

  const Lock lock(mutex);
  auto entry = texts->find(text);
  const bool is_new = entry == texts->end();
  if (is_new || !entry->second.contains(line)) {
    const int64_t added = kEntryBytes + (is_new ? kEntryBytes + std::ssize(text) : 0);
    if (bytes + added > kMaxInternedBytes) return kUnnamed;
    bytes += added;
    if (is_new) entry = texts->try_emplace(std::string(text)).first;
  }
  return entry->second.try_emplace(line, InternedLine{entry->first.c_str(), line}).first->second;
}

}  // namespace braze::support
