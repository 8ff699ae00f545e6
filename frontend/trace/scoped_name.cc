#include "frontend/trace/scoped_name.h"

#include <string>

#include "braze/explain.h"
#include "frontend/trace/thread_state.h"
#include "support/intern.h"

namespace braze {
namespace {

const char* nested_scope(const char* outer, std::string_view name) {
  if (name.empty()) return outer;
  std::string scope = outer;
  if (!scope.empty()) scope += '/';
  // A zero byte would end the text.
  for (const char c : name)
    scope += c == '\0' ? std::string_view("\\x00") : std::string_view(&c, 1);
  return support::intern(scope);
}

}  // namespace

const char* frontend::resumed_scope(std::string_view recorded) {
  const char* current = this_thread().scope;
  const std::string_view outer = current;
  const bool is_inside = recorded.starts_with(outer) &&
                         (recorded.size() == outer.size() || recorded[outer.size()] == '/');
  return nested_scope(is_inside ? "" : current, recorded);
}

ScopedName::ScopedName(std::string_view name) : outer_(frontend::this_thread().scope) {
  frontend::this_thread().scope = nested_scope(outer_, name);
}

ScopedName::~ScopedName() { frontend::this_thread().scope = outer_; }

}  // namespace braze
