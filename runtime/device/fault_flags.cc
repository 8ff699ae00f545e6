#include "runtime/device/fault_flags.h"

#include "support/status.h"

namespace braze::runtime {

class FaultFlags::Flag final : public FaultFlag {
 public:
  Flag(FaultFlags& pool, Spare own) : pool_(pool), own_(own) { ++pool_.held_; }
  ~Flag() override {
    const std::lock_guard lock(pool_.spares_mutex_);
    pool_.spares_.push_back(own_);
    --pool_.held_;
  }

  [[nodiscard]] State state() const override {
    if (pool_.finished_.load(std::memory_order_acquire) < own_.number) return State::kPending;
    return is_raised_so_far() ? State::kRaised : State::kClear;
  }
  [[nodiscard]] bool is_raised_so_far() const override {
    return *static_cast<volatile int32_t*>(own_.place.on_host) != 0;
  }
  [[nodiscard]] int32_t* address() override { return own_.place.on_device; }

 private:
  FaultFlags& pool_;
  Spare own_;
};

absl::StatusOr<std::shared_ptr<FaultFlag>> FaultFlags::take(Queue& queue) {
  BRAZE_ASSIGN_OR_RETURN(const Place place, unused_place(queue));
  if (std::exchange(*place.on_host, 0) != 0 && place.on_device != place.on_host) {
    BRAZE_RETURN_IF_ERROR(
        queue.zero(reinterpret_cast<std::byte*>(place.on_device), sizeof(int32_t)));
  }
  return std::make_shared<Flag>(*this, Spare{.place = place, .number = ++taken_});
}

absl::StatusOr<FaultFlags::Place> FaultFlags::unused_place(Queue& queue) {
  const std::lock_guard lock(spares_mutex_);
  if (spares_.empty() || spares_.front().number > finished_) {
    BRAZE_ASSIGN_OR_RETURN(const Place page, new_page(queue));
    for (int i = 0; i < kFlagsPerPage; ++i)
      spares_.push_front({.place = {page.on_device + i, page.on_host + i}, .number = 0});
  }
  const Place place = spares_.front().place;
  spares_.pop_front();
  return place;
}

absl::Status FaultFlags::keep_up(Queue& queue) {
  constexpr uint64_t kFlagsBetweenLooks = 128;
  if (taken_ <= next_look_) return absl::OkStatus();
  next_look_ = taken_ + kFlagsBetweenLooks;
  if (marked_ > 0) {
    BRAZE_ASSIGN_OR_RETURN(const bool has_passed, has_passed_mark());
    if (!has_passed) return absl::OkStatus();
    finish(marked_);
  }
  BRAZE_RETURN_IF_ERROR(set_mark(queue));
  marked_ = taken_;
  return absl::OkStatus();
}

void FaultFlags::finish(uint64_t count) {
  uint64_t known = finished_;
  while (known < count && !finished_.compare_exchange_weak(known, count)) {
  }
}

}  // namespace braze::runtime
