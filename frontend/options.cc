#include "braze/options.h"

#include <cstring>

#include "frontend/settings.h"

namespace braze {
namespace {

constinit thread_local frontend::Settings current;

uint64_t save() {
  uint64_t saved = 0;
  static_assert(sizeof(current) <= sizeof(saved));
  std::memcpy(&saved, &current, sizeof(current));
  return saved;
}

}  // namespace

const frontend::Settings& frontend::settings() { return current; }

ScopedOption::ScopedOption(Fuse fuse) : outer_(save()) { current.fuse = fuse == Fuse::yes; }

ScopedOption::~ScopedOption() {
  std::memcpy(static_cast<void*>(&current), &outer_, sizeof(current));
}

}  // namespace braze
