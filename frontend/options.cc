#include "braze/options.h"

#include <cstring>

#include "frontend/call.h"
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

void frontend::check_precision(Precision precision) {
  if (precision > Precision::split_bf16) {
    fail("there is no precision numbered ", static_cast<int>(precision));
  }
}

ScopedOption::ScopedOption(Fuse fuse) : outer_(save()) { current.fuse = fuse == Fuse::yes; }

ScopedOption::ScopedOption(Precision precision) : outer_(save()) {
  frontend::check_precision(precision);
  current.precision = precision;
}

ScopedOption::~ScopedOption() {
  std::memcpy(static_cast<void*>(&current), &outer_, sizeof(current));
}

}  // namespace braze
