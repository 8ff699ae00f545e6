// Groups, and what their ranks tell each other at once, also while a function is being traced. All
// throw at the current call.
#pragma once

#include <string>
#include <vector>

#include "braze/distributed.h"

namespace braze::frontend {

int64_t number_of(const distributed::Group& group);  // see ir::Collective::group

// Gives each rank's note. The ranks have to state the same purpose, such as "barrier".
std::vector<std::string> share_notes(int64_t group, std::string purpose, std::string note);

}  // namespace braze::frontend
