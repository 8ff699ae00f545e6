// The data of agreed collectives, on its way through MPI.
#pragma once

#include <vector>

#include "runtime/distributed/job.h"

namespace braze::runtime {

// Reductions that are alike share a message. Long ones go in pieces, which stay in the cache and
// fit MPI's counts.
class Rounds {
 public:
  explicit Rounds(absl::Span<const Job::Item> items);

  // The messages of the round before have finished. False once the results are complete.
  bool post_next(Communicator& communicator);

 private:
  struct Shared {
    std::vector<Message> parts;
    std::vector<std::byte> given;
    std::vector<std::byte> taken;
  };

  std::vector<Message> pairs_;        // all go in the first round
  std::vector<Message> collectives_;  // one piece goes in each round
  size_t next_ = 0;
  std::vector<Shared> shared_;
};

}  // namespace braze::runtime
