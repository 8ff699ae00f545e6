#include "runtime/distributed/mpi.h"

#include <dlfcn.h>

#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include <array>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "support/own_threads.h"
#include "support/shared_library.h"
#include "support/status.h"
#include "support/unreachable.h"

// Open MPI's handles are the addresses of its variables. An application that links to it has moved
// them into its own image, so they are looked for in the whole process.
#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
// NOLINTNEXTLINE(bugprone-macro-parentheses): a type's name.
#define OMPI_PREDEFINED_GLOBAL(type, global)                   \
  [] {                                                         \
    static void* const kHandle = dlsym(RTLD_DEFAULT, #global); \
    return static_cast<type>(kHandle);                         \
  }()
#endif

namespace braze::runtime {
namespace {

#define BRAZE_MPI_FUNCTIONS(X) \
  X(MPI_Abort)                 \
  X(MPI_Comm_create_keyval)    \
  X(MPI_Comm_dup)              \
  X(MPI_Comm_rank)             \
  X(MPI_Comm_set_attr)         \
  X(MPI_Comm_set_errhandler)   \
  X(MPI_Comm_size)             \
  X(MPI_Comm_split)            \
  X(MPI_Comm_split_type)       \
  X(MPI_Finalize)              \
  X(MPI_Finalized)             \
  X(MPI_Get_library_version)   \
  X(MPI_Iallgather)            \
  X(MPI_Iallreduce)            \
  X(MPI_Ibcast)                \
  X(MPI_Init_thread)           \
  X(MPI_Iprobe)                \
  X(MPI_Irecv)                 \
  X(MPI_Ireduce)               \
  X(MPI_Isend)                 \
  X(MPI_Query_thread)          \
  X(MPI_Recv)                  \
  X(MPI_Request_free)          \
  X(MPI_Testsome)

struct Mpi {
  BRAZE_MPI_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

const absl::StatusOr<Mpi>& load_mpi() {
  static const auto* const kLoaded = new absl::StatusOr<Mpi>([]() -> absl::StatusOr<Mpi> {
    support::SharedLibrary library(BRAZE_MPI_LIBRARY, support::SharedLibrary::Scope::kProcess);
    Mpi functions{};
    BRAZE_MPI_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    BRAZE_RETURN_IF_ERROR(library.status());
    return functions;
  }());
  return *kLoaded;
}

const Mpi& mpi() { return *load_mpi(); }

int answer_of(int (*ask)(int*)) {
  int answer = 0;
  ask(&answer);
  return answer;
}

MPI_Datatype mpi_type(ir::DType dtype) {
  using enum ir::DType;
  if (dtype == kF32) return MPI_FLOAT;
  if (dtype == kF64) return MPI_DOUBLE;
  if (dtype == kI32) return MPI_INT32_T;
  return dtype == kI64 ? MPI_INT64_T : MPI_BYTE;
}

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm handle) : handle_(handle) {
    mpi().MPI_Comm_set_errhandler(handle, MPI_ERRORS_ARE_FATAL);
    mpi().MPI_Comm_rank(handle, &rank_);
    mpi().MPI_Comm_size(handle, &size_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  [[nodiscard]] std::unique_ptr<Communicator> split(int colour) const override {
    MPI_Comm part{};
    mpi().MPI_Comm_split(handle_, colour, rank_, &part);
    return std::make_unique<MpiCommunicator>(part);
  }

  [[nodiscard]] std::unique_ptr<Communicator> same_machine() const override {
    MPI_Comm part{};
    mpi().MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part);
    return std::make_unique<MpiCommunicator>(part);
  }

  void post(const Message& message) override {
    const auto& [kind, from, to, elements, dtype, takes_maximum, peer] = message;
    const auto count = static_cast<int>(elements);
    MPI_Datatype type = mpi_type(dtype);
    MPI_Op op = takes_maximum ? MPI_MAX : MPI_SUM;
    MPI_Request* request = &requests_.emplace_back();
    switch (kind) {
      case Message::Kind::kSend:
        mpi().MPI_Isend(from, count, type, peer, kDataTag, handle_, request);
        break;
      case Message::Kind::kReceive:
        mpi().MPI_Irecv(to, count, type, peer, kDataTag, handle_, request);
        break;
      case Message::Kind::kBroadcast:
        mpi().MPI_Ibcast(to, count, type, peer, handle_, request);
        break;
      case Message::Kind::kReduce:
        mpi().MPI_Ireduce(from, to, count, type, op, peer, handle_, request);
        break;
      case Message::Kind::kAllReduce:
        mpi().MPI_Iallreduce(from, to, count, type, op, handle_, request);
        break;
      case Message::Kind::kAllGather:
        mpi().MPI_Iallgather(from, count, type, to, count, type, handle_, request);
        break;
      case Message::Kind::kCopy:
      case Message::Kind::kZero:
      case Message::Kind::kReduceScatter:
        support::unreachable();
    }
  }

  size_t count_unfinished() override {
    if (requests_.empty()) return 0;
    int count = 0;
    finished_.resize(requests_.size());
    mpi().MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count,
                       finished_.data(), MPI_STATUSES_IGNORE);
    std::erase(requests_, MPI_REQUEST_NULL);
    return requests_.size();
  }

  void answer_roll_call() override {
    for (int peer = 0; peer < size_; ++peer) {
      MPI_Request request{};
      mpi().MPI_Isend(nullptr, 0, MPI_BYTE, peer, kRollCallTag, handle_, &request);
      mpi().MPI_Request_free(&request);
    }
  }

  std::optional<int> hear_roll_call() override {
    int has_come = 0;
    MPI_Status status;
    mpi().MPI_Iprobe(MPI_ANY_SOURCE, kRollCallTag, handle_, &has_come, &status);
    if (has_come == 0) return std::nullopt;
    mpi().MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, kRollCallTag, handle_,
                   MPI_STATUS_IGNORE);
    return status.MPI_SOURCE;
  }

 private:
  static constexpr int kDataTag = 0;
  static constexpr int kRollCallTag = 1;

  MPI_Comm handle_;
  int rank_ = 0;
  int size_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<int> finished_;
};

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF.
void call_when_finalised(void (*leave)()) {
  const auto copy = [](MPI_Comm, int, void*, void*, void*, int* is_copied) {
    *is_copied = 0;
    return MPI_SUCCESS;
  };
  const auto remove = [](MPI_Comm, int, void* function, void*) {
    reinterpret_cast<void (*)()>(function)();
    return MPI_SUCCESS;
  };
  int key = 0;
  mpi().MPI_Comm_create_keyval(copy, remove, &key, nullptr);
  mpi().MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(leave));
}

}  // namespace

bool has_application_started_mpi() {
  auto* const ask = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Initialized"));
  return ask != nullptr && answer_of(ask) != 0;
}

absl::StatusOr<MpiSession> start_mpi(void (*leave)()) {
  MpiSession session{.is_ours = !has_application_started_mpi()};
  // The handles of one kind of MPI would crash another.
  if (dlsym(RTLD_DEFAULT, "MPI_Initialized") != nullptr &&
      dlopen(BRAZE_MPI_LIBRARY, RTLD_LAZY | RTLD_NOLOAD) == nullptr) {
    return absl::FailedPreconditionError(
        "the application has loaded another MPI than " BRAZE_MPI_LIBRARY
        ", for which this copy of Braze was built");
  }
  BRAZE_RETURN_IF_ERROR(load_mpi().status());
  if (answer_of(mpi().MPI_Finalized) != 0)
    return absl::FailedPreconditionError("the application has finalised MPI");
  if (session.is_ours) {
    const support::StartingOwnThreads naming;
    int level = 0;
    mpi().MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  }
  session.allows_threads = answer_of(mpi().MPI_Query_thread) == MPI_THREAD_MULTIPLE;
  MPI_Comm world{};
  mpi().MPI_Comm_dup(MPI_COMM_WORLD, &world);
  session.world = std::make_unique<MpiCommunicator>(world);
  call_when_finalised(leave);
  return session;
}

void finalize_mpi() {
  if (answer_of(mpi().MPI_Finalized) == 0) mpi().MPI_Finalize();
}

void abort_mpi(int status) {
  mpi().MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

absl::StatusOr<std::string> mpi_version() {
  BRAZE_RETURN_IF_ERROR(load_mpi().status());
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  mpi().MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

}  // namespace braze::runtime
