#include "runtime/cuda/libraries/nccl.h"

#if __has_include(<nccl.h>) && !defined(BRAZE_WITHOUT_NCCL)

#include <nccl.h>

#include <cstring>
#include <deque>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "runtime/device/queue.h"
#include "support/own_threads.h"
#include "support/shared_library.h"
#include "support/status.h"

namespace braze::runtime::cuda {
namespace {

#define BRAZE_NCCL_FUNCTIONS(X) \
  X(ncclAllGather)              \
  X(ncclAllReduce)              \
  X(ncclBroadcast)              \
  X(ncclCommInitRank)           \
  X(ncclGetErrorString)         \
  X(ncclGetUniqueId)            \
  X(ncclGetVersion)             \
  X(ncclGroupEnd)               \
  X(ncclGroupStart)             \
  X(ncclRecv)                   \
  X(ncclReduce)                 \
  X(ncclReduceScatter)          \
  X(ncclSend)

struct Nccl {
  BRAZE_NCCL_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

const absl::StatusOr<Nccl>& load_nccl() {
  static const auto* const kLoaded = new absl::StatusOr<Nccl>([]() -> absl::StatusOr<Nccl> {
    support::SharedLibrary library(absl::StrCat("libnccl.so.", NCCL_MAJOR));
    Nccl functions{};
    BRAZE_NCCL_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    BRAZE_RETURN_IF_ERROR(library.status());
    return functions;
  }());
  return *kLoaded;
}

absl::Status check_nccl(ncclResult_t result, const char* function) {
  if (result == ncclSuccess) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(function, " failed: ", load_nccl()->ncclGetErrorString(result)));
}
#define BRAZE_NCCL(function, ...) check_nccl(load_nccl()->function(__VA_ARGS__), #function)

ncclDataType_t nccl_type(ir::DType dtype) {
  using enum ir::DType;
  if (dtype == kF32) return ncclFloat32;
  if (dtype == kF64) return ncclFloat64;
  if (dtype == kI32) return ncclInt32;
  return dtype == kI64 ? ncclInt64 : ncclUint8;
}

struct NcclDelivery final : Link::Delivery {
  NcclDelivery() = default;
  NcclDelivery(const NcclDelivery&) = delete;
  NcclDelivery& operator=(const NcclDelivery&) = delete;
  ~NcclDelivery() override {
    for (CUevent event : {ready, done}) {
      if (event != nullptr) BRAZE_CU(cuEventDestroy, event).IgnoreError();
    }
  }

  absl::Status put_before_later_work(Queue& queue) override {
    return BRAZE_CU(cuStreamWaitEvent, static_cast<CUstream>(queue.stream()), done, 0);
  }

  uint64_t number = 0;
  CUevent ready = nullptr;
  CUevent done = nullptr;
};

// It has a stream of its own. Destroying a communicator waits for the other ranks, so it lasts
// until the process ends.
class NcclLink final : public Link {
 public:
  NcclLink(Context context, ncclComm_t communicator, CUstream stream)
      : context_(context), communicator_(communicator), stream_(stream) {}

  absl::StatusOr<std::shared_ptr<Delivery>> send(Queue& queue,
                                                 absl::Span<const Message> messages) override {
    auto delivery = std::make_shared<NcclDelivery>();
    for (CUevent* event : {&delivery->ready, &delivery->done})
      BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventCreate, event, CU_EVENT_DISABLE_TIMING));
    BRAZE_RETURN_IF_ERROR(
        BRAZE_CU(cuEventRecord, delivery->ready, static_cast<CUstream>(queue.stream())));
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamWaitEvent, stream_, delivery->ready, 0));
    {
      // NCCL connects ranks within the first calls that need them.
      const InCall in_call(*this);
      BRAZE_RETURN_IF_ERROR(BRAZE_NCCL(ncclGroupStart));
      absl::Status status;
      for (const Message& message : messages) status.Update(call(message));
      status.Update(BRAZE_NCCL(ncclGroupEnd));
      BRAZE_RETURN_IF_ERROR(status);
    }
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuEventRecord, delivery->done, stream_));
    const std::lock_guard lock(mutex_);
    drop_finished();
    delivery->number = calls_;
    unfinished_.push_back(delivery);
    return delivery;
  }

  uint64_t stuck_on() override {
    const ContextScope context(context_);
    const std::lock_guard lock(mutex_);
    drop_finished();
    if (unfinished_.empty()) return is_in_call_ ? calls_.load() : 0;
    const NcclDelivery& oldest = *unfinished_.front();
    return driver().cuEventQuery(oldest.ready) == CUDA_SUCCESS ? oldest.number : 0;
  }

 private:
  struct InCall {
    explicit InCall(NcclLink& owner) : link(owner) {
      ++link.calls_;
      link.is_in_call_ = true;
    }
    InCall(const InCall&) = delete;
    InCall& operator=(const InCall&) = delete;
    ~InCall() { link.is_in_call_ = false; }

    NcclLink& link;
  };

  void drop_finished() {
    while (!unfinished_.empty() &&
           driver().cuEventQuery(unfinished_.front()->done) != CUDA_ERROR_NOT_READY)
      unfinished_.pop_front();
  }

  [[nodiscard]] absl::Status call(const Message& message) const {
    const auto& [kind, from, to, count, dtype, takes_maximum, peer] = message;
    const ncclDataType_t type = nccl_type(dtype);
    const ncclRedOp_t op = takes_maximum ? ncclMax : ncclSum;
    switch (kind) {
      case Message::Kind::kSend:
        return BRAZE_NCCL(ncclSend, from, count, type, peer, communicator_, stream_);
      case Message::Kind::kReceive:
        return BRAZE_NCCL(ncclRecv, to, count, type, peer, communicator_, stream_);
      case Message::Kind::kBroadcast:
        return BRAZE_NCCL(ncclBroadcast, to, to, count, type, peer, communicator_, stream_);
      case Message::Kind::kReduce:
        return BRAZE_NCCL(ncclReduce, from, to, count, type, op, peer, communicator_, stream_);
      case Message::Kind::kAllReduce:
        return BRAZE_NCCL(ncclAllReduce, from, to, count, type, op, communicator_, stream_);
      case Message::Kind::kAllGather:
        return BRAZE_NCCL(ncclAllGather, from, to, count, type, communicator_, stream_);
      case Message::Kind::kReduceScatter:
        return BRAZE_NCCL(ncclReduceScatter, from, to, count, type, op, communicator_, stream_);
      case Message::Kind::kCopy:
      case Message::Kind::kZero:
        break;
    }
    return absl::InternalError("NCCL has no call for a rank's own part");
  }

  Context context_;
  ncclComm_t communicator_;
  CUstream stream_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> is_in_call_ = false;
  std::mutex mutex_;
  std::deque<std::shared_ptr<NcclDelivery>> unfinished_;
};

class NcclLinks final : public LinkMaker {
 public:
  explicit NcclLinks(Context context) : context_(context) {}

  [[nodiscard]] absl::StatusOr<std::string> identity() const override {
    BRAZE_RETURN_IF_ERROR(load_nccl().status());
    CUdevice device = 0;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGet, &device, context_.gpu));
    // NCCL tells GPUs apart in the same way, so the parts of one that is partitioned count as one.
    std::array<char, 32> address{};
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuDeviceGetPCIBusId, address.data(), address.size(), device));
    return address.data();
  }

  [[nodiscard]] absl::StatusOr<std::string> new_name() const override {
    const support::StartingOwnThreads naming;
    ncclUniqueId id;
    BRAZE_RETURN_IF_ERROR(BRAZE_NCCL(ncclGetUniqueId, &id));
    return std::string(id.internal, sizeof(id.internal));
  }

  [[nodiscard]] absl::StatusOr<std::unique_ptr<Link>> open(const std::string& name, int rank,
                                                           int size) const override {
    const support::StartingOwnThreads naming;
    ncclUniqueId id{};
    name.copy(id.internal, sizeof(id.internal));
    ncclComm_t communicator = nullptr;
    BRAZE_RETURN_IF_ERROR(BRAZE_NCCL(ncclCommInitRank, &communicator, size, id, rank));
    CUstream stream = nullptr;
    BRAZE_RETURN_IF_ERROR(BRAZE_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    return std::make_unique<NcclLink>(context_, communicator, stream);
  }

 private:
  Context context_;
};

}  // namespace

std::unique_ptr<LinkMaker> nccl_links(Context context) {
  return std::make_unique<NcclLinks>(context);
}

absl::StatusOr<std::string> nccl_version() {
  BRAZE_RETURN_IF_ERROR(load_nccl().status());
  int version = 0;
  BRAZE_RETURN_IF_ERROR(BRAZE_NCCL(ncclGetVersion, &version));
  return absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

}  // namespace braze::runtime::cuda

#else

namespace braze::runtime::cuda {

std::unique_ptr<LinkMaker> nccl_links(Context /*context*/) { return nullptr; }

absl::StatusOr<std::string> nccl_version() {
  return absl::UnavailableError("this copy of Braze was built without NCCL's headers");
}

}  // namespace braze::runtime::cuda

#endif
