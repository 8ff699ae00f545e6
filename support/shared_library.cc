#include "support/shared_library.h"

#include <dlfcn.h>

#include <utility>

#include "absl/strings/str_cat.h"

namespace braze::support {

SharedLibrary::SharedLibrary(std::string file_name, Scope scope)
    : file_name_(std::move(file_name)),
      handle_(dlopen(file_name_.c_str(),
                     RTLD_LAZY | (scope == Scope::kOwn ? RTLD_LOCAL : RTLD_GLOBAL))),
      scope_(scope) {
  if (handle_ == nullptr) status_ = absl::UnavailableError(absl::StrCat("cannot load ", dlerror()));
}

void* SharedLibrary::look_up(const char* symbol) const {
  return handle_ == nullptr ? nullptr
                            : dlsym(scope_ == Scope::kOwn ? handle_ : RTLD_DEFAULT, symbol);
}

void* SharedLibrary::find(const char* symbol) {
  void* address = look_up(symbol);
  if (address == nullptr) {
    status_.Update(
        absl::UnavailableError(absl::StrCat(file_name_, " is too old: it lacks ", symbol)));
  }
  return address;
}

}  // namespace braze::support
