// A plan made ready for one device: its kernels are loaded and its library calls prepared.
#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.h"

namespace braze::runtime {

class Executable {
 public:
  static absl::StatusOr<std::shared_ptr<const Executable>> prepare(Backend& device, ir::Plan plan);

  // Whether the plan's guards hold.
  [[nodiscard]] bool serves(absl::Span<const ir::Bits> scalars) const;
  // About its size in memory, in graph nodes.
  [[nodiscard]] int64_t weight() const;

  // Adds to `result`. Any number of threads may run it at once.
  absl::Status run(absl::Span<const Buffer* const> parameters, absl::Span<const ir::Bits> scalars,
                   RunResult& result) const;

 private:
  // A run gathers all that varies into one table of words: zero, the tickets' address, the buffers'
  // addresses, the scalars and the fault flags' addresses. Every argument is an entry plus a
  // number.
  struct Word {
    size_t entry = 0;
    uint64_t addend = 0;

    [[nodiscard]] uint64_t value(const uint64_t* table) const { return table[entry] + addend; }
    [[nodiscard]] std::byte* address(const uint64_t* table) const {
      return reinterpret_cast<std::byte*>(value(table));
    }
  };
  static constexpr size_t kTicketsEntry = 1;
  static constexpr size_t kFirstBufferEntry = 2;

  // What the step of the same number does.
  struct Action {
    Launch launch;
    std::vector<Word> arguments;
    std::unique_ptr<LibraryCall> call;
  };

  Executable(Backend& device, ir::Plan plan);

  absl::Status lay_out_launch(const ir::Step& step, Action& action);
  absl::Status load_kernels_and_calls();
  [[nodiscard]] Word word_for(const ir::Binding& binding, const ir::Step& step) const;
  [[nodiscard]] static Word word_for(const ir::Place& place);

  absl::Status run_steps(Queue& queue, const uint64_t* table, std::byte* workspace) const;

  Backend& device_;
  ir::Plan plan_;
  std::vector<Action> actions_;
  size_t first_scalar_entry_;
  size_t first_fault_entry_;
  size_t most_arguments_ = 0;
  bool uses_tickets_ = false;
  int64_t workspace_bytes_ = 0;
  int64_t launches_ = 0;
  int64_t library_calls_ = 0;
};

}  // namespace braze::runtime
