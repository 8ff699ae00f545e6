// What ScopedOption sets.
#pragma once

#include "braze/options.h"

namespace braze::frontend {

// At most eight bytes, which a ScopedOption saves.
struct Settings {
  bool fuse = true;
  Precision precision = Precision::full;
};

const Settings& settings();  // this thread's

// Throws at the current call unless it is one of the named values.
void check_precision(Precision precision);

}  // namespace braze::frontend
