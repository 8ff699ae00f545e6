// The exchanges of one step, from their start to their wait. The caller has the device's queue.
#pragma once

#include <vector>

#include "runtime/distributed/team.h"

namespace braze::runtime {

// One exchange, and its vectors on the device.
struct Parcel {
  const ir::Exchange* exchange = nullptr;
  const Purpose* purpose = nullptr;
  ir::SourceLine line;
  ir::DType dtype = ir::DType::kU8;
  const std::byte* from = nullptr;
  int64_t bytes_given = 0;
  std::byte* to = nullptr;
  int64_t bytes_taken = 0;
};

class Transfer {
 public:
  // See Job for `obstacle` and `outcome`.
  Transfer(Team& team, Device& device, std::vector<Parcel> parcels, std::string obstacle,
           std::shared_ptr<absl::Status> outcome);

  absl::Status start(Queue& queue);
  // The memory is the caller's again, also after a failure here or in start().
  absl::Status finish(Queue& queue);

 private:
  [[nodiscard]] std::shared_ptr<Job> new_job(Route route) const;
  absl::Status send_through_link(Queue& queue);
  absl::Status send_through_host(Queue& queue);

  Team* team_;
  Device* device_;
  std::vector<Parcel> parcels_;
  std::string obstacle_;
  std::shared_ptr<absl::Status> outcome_;
  size_t linked_ = 0;  // the first parcels, which the link has taken
  std::vector<std::shared_ptr<Link::Delivery>> deliveries_;
  std::shared_ptr<Job> job_;                       // for the others
  std::vector<std::pair<Buffer, Buffer>> staged_;  // their vectors, if the device is not the host
};

}  // namespace braze::runtime
