#include "runtime/execute/exchanges.h"

#include "absl/strings/str_cat.h"
#include "ir/source_lines.h"
#include "runtime/distributed/world.h"
#include "runtime/execute/executable.h"
#include "support/status.h"

namespace braze::runtime {

PreparedExchange::PreparedExchange(const ir::Plan& plan, const ir::Step& step) {
  for (const ir::NodeId id : step.nodes) {
    const ir::Exchange exchange = ir::Exchange::of(plan.graph[id]);
    parts.push_back(
        {exchange, Purpose(exchange.describe()), id, ir::bytes_given(plan.graph, plan.graph[id])});
  }
}

// A check cannot travel with a value to another rank, so the run stops at one that has failed.
absl::StatusOr<std::string> Exchanges::find_failed_check(Queue& queue) {
  std::vector<const Check*> inherited;
  if (!std::exchange(has_seen_arguments_, true)) {
    for (const Argument& argument : frame_.arguments()) {
      if (argument.value->checks == nullptr) continue;
      for (const Check& check : *argument.value->checks) {
        if (check.fault->state() != Fault::State::kClear) inherited.push_back(&check);
      }
    }
  }
  if (!std::exchange(has_new_checks_, false) && inherited.empty()) return "";
  BRAZE_RETURN_IF_ERROR(queue.show_faults());
  const auto describe = [](const Check& check) {
    return absl::StrCat(std::string(check.meaning), " at ", ir::to_string(check.line));
  };
  for (const Check* check : inherited) {
    if (check->fault->is_raised_so_far()) return describe(*check);
  }
  for (int check = 0; check < std::ssize(frame_.faults()); ++check) {
    if (frame_.faults()[check]->is_raised_so_far())
      return describe(whole_.check(check, frame_.computation(), nullptr));
  }
  return "";
}

absl::Status Exchanges::start(Queue& queue, const Executable& running,
                              const PreparedExchange& prepared, Table table) {
  BRAZE_ASSIGN_OR_RETURN(World* const world, World::get());
  BRAZE_ASSIGN_OR_RETURN(Team* const team, world->team(prepared.group()));
  const ir::Plan& plan = running.plan();
  std::vector<Parcel> parcels;
  for (const auto& [exchange, purpose, id, bytes_given] : prepared.parts) {
    const ir::Node& node = plan.graph[id];
    parcels.push_back({.exchange = &exchange,
                       .purpose = &purpose,
                       .line = &running == &whole_ ? frame_.computation().line(node.origin)
                                                   : ir::line_of(plan.graph, node.origin),
                       .dtype = node.results[0].dtype,
                       .from = address_in(table, word_at(plan.places[node.operands[0]])),
                       .bytes_given = bytes_given,
                       .to = address_in(table, word_at(plan.places[ir::exchanged_value(id)])),
                       .bytes_taken = ir::bytes_taken(node)});
  }
  std::string obstacle;
  if (!team->is_alone()) {
    progress_ = &team->progress();
    BRAZE_ASSIGN_OR_RETURN(obstacle, find_failed_check(queue));
  }
  started_.emplace_back(&running, Transfer(*team, running.device(), std::move(parcels),
                                           std::move(obstacle), outcome_));
  return started_.back().second.start(queue);
}

absl::Status Exchanges::wait(Queue& queue, const Executable& running) {
  const auto oldest = std::ranges::find(started_, &running, &decltype(started_)::value_type::first);
  absl::Status status = oldest->second.finish(queue);
  started_.erase(oldest);
  return status;
}

void Exchanges::before_other_work() {
  if (progress_ != nullptr && !started_.empty()) progress_->go_on_meanwhile();
}

absl::Status Exchanges::abandon(const absl::Status& status) {
  for (auto& started : started_) {
    whole_.device()
        .submit([&](Queue& queue) { return started.second.finish(queue); })
        .IgnoreError();
  }
  // The ranks of one group stop at the same collective. Those of several would be out of step.
  if (progress_ != nullptr && whole_.groups().size() > 1) {
    progress_->stop(absl::CancelledError(
        absl::StrCat("the ranks are out of step since an earlier failure: ", status.message())));
  }
  return absl::CancelledError(status.message());
}

}  // namespace braze::runtime
