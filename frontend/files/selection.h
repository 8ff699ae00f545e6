// Which of a file's tensors to read.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "frontend/files/io.h"

namespace braze::frontend {

using Names = std::set<std::string>;
using Selection = std::optional<Names>;  // all of them, if it is not set

template <class Map>
Names names_of(const Map& by_name) {
  Names names;
  for (const auto& entry : by_name) names.insert(names.end(), entry.first);
  return names;
}

// Refuses the source unless it holds every wanted name.
void check_selection(const Selection& wanted, const Names& held, const Source& source);

// A name from a file, as an error shows it.
std::string in_quotes(const std::string& name);

}  // namespace braze::frontend
