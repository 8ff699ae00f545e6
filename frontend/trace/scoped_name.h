// A scope is the names of a thread's ScopedNames, joined by slashes. Each is interned whole, so an
// operation copies one pointer, and no plan's key depends on it.
#pragma once

#include <string_view>

namespace braze::frontend {

// The scope of a recorded operation that is traced again: its own, inside the thread's. If it was
// recorded inside the thread's scope, that is not repeated.
const char* resumed_scope(std::string_view recorded);

}  // namespace braze::frontend
