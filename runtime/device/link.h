// Moving data between the ranks of a group.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/dtype.h"

namespace braze::runtime {

class Queue;

// One call of MPI or NCCL, or a rank's own part of a result.
struct Message {
  enum class Kind : uint8_t {
    kCopy,
    kZero,
    kSend,
    kReceive,
    kBroadcast,  // in place, at `to`
    kReduce,     // only the root has a `to`
    kAllReduce,
    kAllGather,      // `count` from each rank
    kReduceScatter,  // `count` to each rank
  };
  Kind kind = Kind::kCopy;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  int64_t count = 0;
  ir::DType dtype = ir::DType::kU8;  // which it is, unless it reduces
  bool takes_maximum = false;        // or else the sum
  int peer = 0;                      // or the root

  [[nodiscard]] int64_t bytes() const { return count * byte_size(dtype); }
  [[nodiscard]] bool is_local() const { return kind == Kind::kCopy || kind == Kind::kZero; }
};

// Joins the devices of a group directly. A thread needs the device's queue for all but stuck_on().
class Link {
 public:
  class Delivery {
   public:
    virtual ~Delivery() = default;
    virtual absl::Status put_before_later_work(Queue& queue) = 0;
  };

  virtual ~Link() = default;
  // The messages follow the queue's work so far, and run beside its later work. None is local.
  virtual absl::StatusOr<std::shared_ptr<Delivery>> send(Queue& queue,
                                                         absl::Span<const Message> messages) = 0;
  // The number of the delivery that waits for nothing but the other ranks, or 0.
  virtual uint64_t stuck_on() = 0;
};

// What a kind of device needs to make links.
class LinkMaker {
 public:
  // Of the hardware, whatever its ordinal in this process. Ranks that share one cannot be linked.
  [[nodiscard]] virtual absl::StatusOr<std::string> identity() const = 0;
  [[nodiscard]] virtual absl::StatusOr<std::string> new_name() const = 0;
  // All ranks give the same name, and wait for each other. The caller has the device's queue.
  [[nodiscard]] virtual absl::StatusOr<std::unique_ptr<Link>> open(const std::string& name,
                                                                   int rank, int size) const = 0;

  virtual ~LinkMaker() = default;
};

}  // namespace braze::runtime
