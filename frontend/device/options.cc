#include "braze/options.h"

#include <cstring>

#include "frontend/device/options.h"
#include "frontend/trace/call.h"
#include "runtime/debug/modes.h"

namespace braze {
namespace {

constinit thread_local frontend::Settings current;

struct Saved {
  frontend::Settings settings;
  runtime::Modes modes;
};

uint64_t save() {
  frontend::check(runtime::read_modes());
  const Saved saved = {current, runtime::thread_modes};
  uint64_t bytes = 0;
  static_assert(sizeof(saved) <= sizeof(bytes));
  std::memcpy(&bytes, &saved, sizeof(saved));
  return bytes;
}

void set_mode(runtime::Mode mode, bool on) {
  runtime::thread_modes = on ? runtime::thread_modes | mode : runtime::thread_modes & ~mode;
}

}  // namespace

const frontend::Settings& frontend::settings() { return current; }

bool frontend::checks_nans() {
  return runtime::read_modes().ok() && runtime::is_on(runtime::kCheckNans);
}

DType default_float() {
  return current.default_float == DefaultFloat::f64 ? DType::f64 : DType::f32;
}

void frontend::check_precision(Precision precision) {
  switch (precision) {
    case Precision::full:
    case Precision::tf32:
    case Precision::split_bf16:
      return;
  }
  fail("there is no precision numbered ", static_cast<int>(precision));
}

ScopedOption::ScopedOption(Fuse fuse) : outer_(save()) {
  set_mode(runtime::kUnfused, fuse == Fuse::no);
}

ScopedOption::ScopedOption(WaitEachStep wait) : outer_(save()) {
  set_mode(runtime::kWaitEachStep, wait == WaitEachStep::yes);
}

ScopedOption::ScopedOption(LineInfo line_info) : outer_(save()) {
  set_mode(runtime::kLineInfo, line_info == LineInfo::yes);
}

ScopedOption::ScopedOption(CheckNans check) : outer_(save()) {
  set_mode(runtime::kCheckNans, check == CheckNans::yes);
}

ScopedOption::ScopedOption(Precision precision) : outer_(save()) {
  frontend::check_precision(precision);
  current.precision = precision;
}

ScopedOption::ScopedOption(DefaultFloat default_float) : outer_(save()) {
  if (default_float != DefaultFloat::f32 && default_float != DefaultFloat::f64)
    frontend::fail("there is no default float numbered ", static_cast<int>(default_float));
  current.default_float = default_float;
}

ScopedOption::~ScopedOption() {
  Saved saved{};
  std::memcpy(static_cast<void*>(&saved), &outer_, sizeof(saved));
  current = saved.settings;
  // A profile is no option, and has a scope of its own.
  const bool profiling = (runtime::thread_modes & runtime::kProfile) != 0;
  runtime::thread_modes = saved.modes;
  set_mode(runtime::kProfile, profiling);
}

}  // namespace braze
