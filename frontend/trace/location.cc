#include "braze/error.h"
#include "support/intern.h"

namespace braze {

Location::Location(std::string_view file, int line)
    : made_(line < 1 ? nullptr : &support::intern(file, line)) {}

const char* Location::made_file() const {
  return static_cast<const support::InternedLine*>(made_)->text;
}

uint_least32_t Location::made_line() const {
  return static_cast<const support::InternedLine*>(made_)->line;
}

}  // namespace braze
