// All that Braze asks of MPI, which is loaded on first use. One thread at a time may call these. An
// error within MPI ends the job, with MPI's own message.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/device/link.h"

namespace braze::runtime {

class Communicator {
 public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  // These two wait for the other ranks.
  [[nodiscard]] virtual std::unique_ptr<Communicator> split(int colour) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Communicator> same_machine() const = 0;

  // The message is not local, nor a kReduceScatter, and its count fits an int.
  virtual void post(const Message& message) = 0;
  virtual size_t count_unfinished() = 0;  // of the posted messages, which this moves along

  // Apart from all other messages: tells every rank that this one is there, and gives a rank that
  // has said so.
  virtual void answer_roll_call() = 0;
  virtual std::optional<int> hear_roll_call() = 0;
};

struct MpiSession {
  std::unique_ptr<Communicator> world;  // a copy, which the application's messages cannot reach
  bool is_ours = false;                 // the application had not started MPI
  bool allows_threads = false;
};

bool has_application_started_mpi();  // it loads nothing
// MPI calls `leave` when anyone finalises it.
absl::StatusOr<MpiSession> start_mpi(void (*leave)());
void finalize_mpi();  // unless the application has
[[noreturn]] void abort_mpi(int status);
absl::StatusOr<std::string> mpi_version();

}  // namespace braze::runtime
