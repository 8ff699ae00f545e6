// One rank's side of some collectives that follow each other.
//
// MPI and NCCL hang, crash or return nonsense if their ranks disagree. So a job first reduces a
// small header, and moves data only if every rank has the same collective in hand. Ranks may have
// planned differently, so the header also finds how many of them all ranks have ready, and by which
// route. Those go together, and the rest take another round.
#pragma once

#include <coroutine>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "runtime/distributed/lapses.h"
#include "runtime/distributed/messages.h"
#include "runtime/distributed/mpi.h"

namespace braze::runtime {

// What ranks compare: "all_reduce (sum) of f32[4]".
struct Purpose {
  explicit Purpose(std::string words);

  std::string text;
  uint64_t signature;
};

struct Job {
  struct Item {
    const Purpose* purpose = nullptr;
    ir::SourceLine line;
    std::vector<Message> messages;  // only for the host's route
  };

  std::vector<Item> items;
  // A job for a link only agrees, and its caller then sends.
  Route route = Route::kHost;
  std::string obstacle;             // if this rank cannot take part: why
  std::optional<std::string> note;  // for the other ranks
  bool is_exit = false;             // it waits until all the others have come to theirs
  // The jobs of one run share it. Once one fails, the rest are dropped, on every rank alike.
  std::shared_ptr<absl::Status> outcome = std::make_shared<absl::Status>();
  Lapses lapses = own_lapses();

  bool is_moving_data = false;
  bool is_done = false;
  bool is_out_of_step = false;     // so no later job can be paired either
  size_t agreed = 0;               // of the items; 0 if some rank needs the host's route
  std::vector<std::string> notes;  // by rank

  [[nodiscard]] std::string current() const;  // "all_reduce ... at model.cc:41"
};

// A coroutine that pauses after it has posted messages, and is resumed once they have finished.
class Conversation {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static)
  struct promise_type {
    Conversation get_return_object() { return Conversation(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    [[noreturn]] void unhandled_exception() { std::terminate(); }
  };
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

  Conversation(Conversation&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Conversation() {
    if (handle_) handle_.destroy();
  }

  // Says whether it has ended.
  bool resume() {
    handle_.resume();
    return handle_.done();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Conversation(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// Both outlive the conversation.
Conversation converse(Job* job, Communicator* communicator);

// "ranks 0-2, 5"
std::string list_ranks(const std::vector<int>& ranks);
// Of a text for each rank, leaving out the empty ones: "ranks 0-2: this; rank 3: that".
std::string by_ranks(const std::vector<std::string>& texts);

}  // namespace braze::runtime
