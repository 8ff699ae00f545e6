// Tables that have one row for each member of an enum.
#pragma once

#include <cstddef>

namespace braze::support {

// Whether each row stands at the position of its `key`, so that a member can index the table.
template <class Table, class Key>
constexpr bool follows_enum(const Table& table, Key key) {
  for (size_t i = 0; i < table.size(); ++i) {
    if (static_cast<size_t>(table[i].*key) != i) return false;
  }
  return true;
}

}  // namespace braze::support
