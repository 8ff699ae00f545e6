// What ScopedOption sets for tracing. What it sets for running is in runtime/debug/modes.h.
#pragma once

#include "braze/options.h"

namespace braze::frontend {

// A ScopedOption saves these and the modes in eight bytes.
struct Settings {
  Precision precision = Precision::full;
  DefaultFloat default_float = DefaultFloat::f32;
};

const Settings& settings();  // this thread's
bool checks_nans();

// Throws at the current call unless it is one of the named values.
void check_precision(Precision precision);

}  // namespace braze::frontend
