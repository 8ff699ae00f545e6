// What ScopedOption sets.
#pragma once

namespace braze::frontend {

// At most eight bytes, which a ScopedOption saves.
struct Settings {
  bool fuse = true;
};

const Settings& settings();  // this thread's

}  // namespace braze::frontend
