#include "runtime/device/faults.h"

namespace braze::runtime {

using State = Fault::State;

void spoil(Value& value) {
  struct Raised : Fault {
    [[nodiscard]] State state() const override { return State::kRaised; }
  };
  value.checks = std::make_shared<const std::vector<Check>>(
      1, Check{.fault = std::make_shared<Raised>(),
               .meaning =
                   "an earlier evaluation failed after it had overwritten an input of this value"});
}

Checks unsettled(const Checks& checks) {
  if (checks == nullptr) return nullptr;
  std::vector<Check> left;
  for (const Check& check : *checks) {
    const State state = check.fault->state();
    if (state != State::kClear) left.push_back(check);
    if (state == State::kRaised) break;
  }
  if (left.empty()) return nullptr;
  if (left.size() == checks->size()) return checks;
  return std::make_shared<std::vector<Check>>(std::move(left));
}

const Check* first_failure(const Checks& checks) {
  if (checks == nullptr) return nullptr;
  for (const Check& check : *checks) {
    if (check.fault->state() == State::kRaised) return &check;
  }
  return nullptr;
}

}  // namespace braze::runtime
