// A map of bounded weight that forgets the entries used longest ago. It is not thread-safe.
#pragma once

#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "support/digest.h"

namespace braze::support {

template <class Value>
class LruCache {
 public:
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  // Counts as a use. Null if there is no such entry.
  Value* find(const Digest& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // The new entry stays whatever its weight. Gives the values that it displaces, so that the caller
  // can destroy them outside its lock.
  std::vector<Value> put(const Digest& key, Value value, int64_t weight) {
    std::vector<Value> displaced;
    if (positions_.contains(key)) displaced.push_back(take(key));
    while (!entries_.empty() && weight_ + weight > capacity_) {
      displaced.push_back(take(entries_.back().key));
    }
    entries_.push_front({key, std::move(value), weight});
    positions_.emplace(key, entries_.begin());
    weight_ += weight;
    return displaced;
  }

 private:
  struct Entry {
    Digest key;
    Value value;
    int64_t weight;
  };

  Value take(Digest key) {
    const auto position = positions_.extract(key).mapped();
    Value value = std::move(position->value);
    weight_ -= position->weight;
    entries_.erase(position);
    return value;
  }

  int64_t capacity_;
  int64_t weight_ = 0;
  std::list<Entry> entries_;  // the latest first
  absl::flat_hash_map<Digest, typename std::list<Entry>::iterator> positions_;
};

}  // namespace braze::support
