// Moves the jobs of all groups along. MPI works only while it is called, so a thread that waits
// does that, and otherwise a thread of Braze's own, if MPI allows one. Any thread may call these.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "runtime/distributed/job.h"

namespace braze::runtime {

// It is never destroyed.
class Progress {
 public:
  // The jobs of one group, in order.
  class Line {
   public:
    explicit Line(std::unique_ptr<Communicator> communicator)
        : communicator_(std::move(communicator)) {}

   private:
    friend class Progress;
    struct Entry {
      std::shared_ptr<Job> job;
      Conversation conversation;
    };

    bool advance();  // says whether anything has happened

    std::unique_ptr<Communicator> communicator_;
    std::deque<Entry> entries_;
    size_t unfinished_ = 0;
  };

  explicit Progress(bool allows_threads) : allows_threads_(allows_threads) {}

  Line& add_line(std::unique_ptr<Communicator> communicator);
  // It waits for the other ranks, without a timeout.
  std::unique_ptr<Communicator> split(const Line& line, int colour);

  void post(Line& line, const std::shared_ptr<Job>& job);
  // For a thread that has other work to do before it waits, and between the parts of that work.
  void go_on_meanwhile();
  // Gives the job's outcome. If some rank does not come, that is an error after which all jobs
  // fail. If data stops moving, MPI still has the memory, so the whole job is ended.
  absl::Status wait(Line& line, const Job& job);

  // All jobs then fail with this, and MPI is not called again.
  void stop(const absl::Status& why);
  [[nodiscard]] absl::Status status();

 private:
  bool advance();
  [[nodiscard]] bool has_jobs() const;
  [[noreturn]] void serve();
  absl::Status give_up(Line& line, std::optional<int> caller);

  const bool allows_threads_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::list<Line> lines_;
  absl::Status status_;
  int waiters_ = 0;
  bool has_thread_ = false;
};

}  // namespace braze::runtime
