#include "runtime/cuda/fault_flags.h"

#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

constexpr int kFlagsPerPage = 4096;
constexpr uint64_t kFlagsBetweenLooks = 128;

}  // namespace

class FaultFlags::Flag final : public FaultFlag {
 public:
  Flag(FaultFlags& pool, Spare place) : pool_(pool), place_(place) {}
  ~Flag() override {
    const std::lock_guard lock(pool_.spares_mutex_);
    pool_.spares_.push_back(place_);
  }

  [[nodiscard]] State state() const override {
    if (pool_.finished_.load(std::memory_order_acquire) < place_.number) return State::kPending;
    return *static_cast<volatile int32_t*>(place_.address) == 0 ? State::kClear : State::kRaised;
  }
  // With unified addressing, the host and the device see mapped memory at one address.
  [[nodiscard]] int32_t* address() override { return place_.address; }

 private:
  FaultFlags& pool_;
  Spare place_;
};

absl::StatusOr<std::shared_ptr<FaultFlag>> FaultFlags::take() {
  BRAZE_ASSIGN_OR_RETURN(int32_t* const address, unused_address());
  *address = 0;
  return std::make_shared<Flag>(*this, Spare{.address = address, .number = ++taken_});
}

absl::StatusOr<int32_t*> FaultFlags::unused_address() {
  const std::lock_guard lock(spares_mutex_);
  if (spares_.empty() || spares_.front().number > finished_) {
    void* page = nullptr;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuMemHostAlloc, &page, kFlagsPerPage * sizeof(int32_t),
                                   CU_MEMHOSTALLOC_DEVICEMAP));
    for (int i = 0; i < kFlagsPerPage; ++i) {
      spares_.push_front({.address = static_cast<int32_t*>(page) + i, .number = 0});
    }
  }
  int32_t* address = spares_.front().address;
  spares_.pop_front();
  return address;
}

absl::Status FaultFlags::keep_up(CUstream stream) {
  if (taken_ <= next_look_) return absl::OkStatus();
  next_look_ = taken_ + kFlagsBetweenLooks;
  if (mark_ == nullptr) {
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, &mark_, CU_EVENT_DISABLE_TIMING));
  } else {
    const CUresult reached = driver().cuEventQuery(mark_);
    if (reached == CUDA_ERROR_NOT_READY) return absl::OkStatus();
    BRAZE_RETURN_IF_ERROR(check(reached, "cuEventQuery"));
    finish(marked_);
  }
  BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventRecord, mark_, stream));
  marked_ = taken_;
  return absl::OkStatus();
}

void FaultFlags::finish(uint64_t count) {
  uint64_t known = finished_;
  while (known < count && !finished_.compare_exchange_weak(known, count)) {
  }
}

}  // namespace braze::runtime::cuda
