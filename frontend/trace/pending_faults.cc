#include "frontend/trace/pending_faults.h"

#include "absl/container/flat_hash_set.h"
#include "ir/library/library.h"
#include "runtime/execute/run.h"

namespace braze::frontend {

using State = runtime::Fault::State;

Checks joined(const Checks& older, const Checks& newer) {
  if (newer == nullptr || newer == older) return older;
  if (older == nullptr) return newer;
  absl::flat_hash_set<const runtime::Fault*> known;
  for (const Check& check : *older) known.insert(check.fault.get());
  auto all = std::make_shared<std::vector<Check>>(*older);
  for (const Check& check : *newer) {
    if (!known.contains(check.fault.get())) all->push_back(check);
  }
  return all;
}

Checks joined(const Checks& older, Check newer) {
  auto all = std::make_shared<std::vector<Check>>();
  if (older != nullptr) *all = *older;
  all->push_back(std::move(newer));
  return all;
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

void throw_failure(const Check& check) {
  const bool is_library = ir::kind(check.op) == ir::OpKind::kLibrary;
  throw Error(error_text(check.line, check.name,
                         is_library ? ir::fault_text(check.op) : "an index is out of range"));
}

void throw_if_failed(const Checks& checks) {
  if (checks == nullptr) return;
  for (const Check& check : *checks) {
    if (check.fault->state() == State::kRaised) throw_failure(check);
  }
}

}  // namespace braze::frontend
