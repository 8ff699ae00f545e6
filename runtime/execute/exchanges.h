// What a run does with the other ranks.
#pragma once

#include <deque>

#include "runtime/distributed/transfer.h"
#include "runtime/execute/frame.h"

namespace braze::runtime {

class Executable;

// Of a Step::kExchange.
struct PreparedExchange {
  struct Part {
    ir::Exchange exchange;
    Purpose purpose;
    ir::NodeId node;
    int64_t bytes_given;
  };
  PreparedExchange(const ir::Plan& plan, const ir::Step& step);

  [[nodiscard]] int64_t group() const { return parts[0].exchange.collective.group; }

  std::vector<Part> parts;
};

// One run's transfers, with those of its loops. The caller has the device's queue.
class Exchanges {
 public:
  // Both outlive it.
  Exchanges(const Executable& whole, const Frame& frame) : whole_(whole), frame_(frame) {}

  absl::Status start(Queue& queue, const Executable& running, const PreparedExchange& prepared,
                     Table table);
  // For the oldest transfer of that plan.
  absl::Status wait(Queue& queue, const Executable& running);
  void before_other_work();
  void note_checks() { has_new_checks_ = true; }
  // After a step has failed, and without the queue. Gives what to report.
  absl::Status abandon(const absl::Status& status);

 private:
  absl::StatusOr<std::string> find_failed_check(Queue& queue);

  const Executable& whole_;
  const Frame& frame_;
  std::deque<std::pair<const Executable*, Transfer>> started_;
  std::shared_ptr<absl::Status> outcome_ = std::make_shared<absl::Status>();
  Progress* progress_ = nullptr;  // once anything has been sent
  bool has_new_checks_ = false;
  bool has_seen_arguments_ = false;
};

}  // namespace braze::runtime
