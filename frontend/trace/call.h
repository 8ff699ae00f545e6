// The public function that this thread is in, which gives nodes their line and errors their text.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "braze/tensor.h"
#include "frontend/trace/thread_state.h"
#include "ir/graph.h"

namespace braze::frontend {

// A call of a public function. The texts live as long as the process.
struct Site {
  const char* name = "";
  Location location;
  const char* scope = "";
};

// Every public function starts with one. The outermost counts, so a composite that is written with
// the public operators still speaks of the user's line.
class Call {
 public:
  Call(const char* name, Location location)
      : name_(name), location_(location), thread_(this_thread()) {
    if (thread_.outermost == nullptr) thread_.outermost = this;
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    if (thread_.outermost == this) thread_.outermost = nullptr;
  }

  static Site site(const ThreadState& thread = this_thread()) {
    if (thread.outermost == nullptr) return {.scope = thread.scope};
    return {thread.outermost->name_, thread.outermost->location_, thread.scope};
  }
  static const char* name() { return site().name; }
  static Location location() { return site().location; }

  // Runs the user's own code, whose calls speak of their own lines.
  template <class Work>
  static auto outside(Work work) {
    const absl::Cleanup resume = [call = std::exchange(this_thread().outermost, nullptr)] {
      this_thread().outermost = call;
    };
    return work();
  }

 private:
  const char* name_;
  Location location_;
  ThreadState& thread_;
};

// Goes on with an earlier call, whatever call the thread is in now.
class ResumedCall {
 public:
  explicit ResumedCall(const Site& site);
  ResumedCall(const ResumedCall&) = delete;
  ResumedCall& operator=(const ResumedCall&) = delete;
  ~ResumedCall();

 private:
  const Call* outer_call_;
  const char* outer_scope_;
  Call call_;
};

// For code outside the shared library, which cannot see the thread's Call. Within `work`, errors
// name no C++ line of the caller's.
int without_caller(absl::FunctionRef<int()> work);

inline ir::SourceLine line_of(const Site& site) {
  return {.file = site.location.file_name(),
          .line = static_cast<int>(site.location.line()),
          .function = site.name,
          .scope = site.scope};
}
// The inverse, for a line of a traced or a loaded graph, whose texts all end in a zero byte. Its
// scope goes inside the thread's.
Site site_of(const ir::SourceLine& line);

// "file:line: in scope: function: message", less the parts that are unknown.
std::string error_text(const ir::SourceLine& line, std::string_view message);

// Throws an Error at the current call.
[[noreturn]] void fail_with(const std::string& message);
template <class... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
  fail_with(absl::StrCat(pieces...));
}

// The user's std::function, whose operations speak of their own lines.
template <class Function, class... Arguments>
auto call_user(const Function& function, const Arguments&... arguments) {
  if (!function) fail("a function is empty");
  return Call::outside([&] { return function(arguments...); });
}

// Throws unless the status is OK: OutOfMemory for kResourceExhausted, else Error.
void check(const absl::Status& status);
template <class T>
T checked(absl::StatusOr<T> result) {
  check(result.status());
  return *std::move(result);
}

std::string describe(const Tensor& tensor);  // "f32[64,128]"
std::string describe(const Shape& shape);    // "[64,128]"
std::string describe(DType dtype);
std::string describe(Device device);

}  // namespace braze::frontend
