// The page of `braze inspect --html`. It is one file, and loads nothing. Its frame, style and
// script are in page/.
#pragma once

#include <string>

#include "frontend/inspect/report.h"

namespace braze::tools {

// Quotes the source lines of the C++ files that the graph names, where they can be read.
std::string html_page(const frontend::Explained& explained, const std::string& title);

}  // namespace braze::tools
