// A group of ranks, as one of them sees it. It is never destroyed.
#pragma once

#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/distributed/progress.h"
#include "runtime/distributed/watchdog.h"

namespace braze::runtime {

class Team {
 public:
  Team() = default;  // of a process that was started alone
  // `linked` is this rank's device, if it can have links.
  Team(Progress& progress, std::unique_ptr<Communicator> communicator, Device* linked);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool is_alone() const { return progress_ == nullptr; }

  // Gives each rank's note. All have to state the same purpose.
  absl::StatusOr<std::vector<std::string>> share(const Purpose& purpose, const ir::SourceLine& line,
                                                 std::string note);
  absl::StatusOr<std::unique_ptr<Team>> split(int colour, const ir::SourceLine& line);

  // The rest is not for a team that is alone. See Progress.
  [[nodiscard]] Progress& progress() const { return *progress_; }
  void post(const std::shared_ptr<Job>& job) { progress_->post(*line_, job); }
  absl::Status wait(const Job& job) { return progress_->wait(*line_, job); }

  [[nodiscard]] bool can_link(const Device& device) const { return &device == linked_; }
  // All ranks make the first call together. The caller has the device's queue.
  absl::StatusOr<Link*> link(const ir::SourceLine& line);
  void finish_link();  // waits for what it has been sent

 private:
  Progress* progress_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  Progress::Line* line_ = nullptr;
  Device* linked_ = nullptr;
  std::unique_ptr<Link> link_;
  std::optional<Watch> link_watch_;
};

}  // namespace braze::runtime
