#include "frontend/trace/reuse.h"

#include <algorithm>
#include <array>

#include <limits>
#include "absl/hash/hash.h"
#include "ir/dependencies.h"

namespace braze::frontend {
namespace {

// Below this size, storing a value in vain costs about a launch.
constexpr int64_t kLargeBytes = int64_t{4} << 20;
// A large value is left pending for longer if it is this many times what it is computed from, as a
// matrix of distances is, or if only a small part of it is read.
constexpr double kLargeExpansion = 16;
constexpr float kSmallPart = 0.5;
// A value is stored once it has been computed about twice over, or if it is a large expansion,
// about four times. Parts add up.
constexpr float kTwiceOver = 1.5;
constexpr float kFourTimesOver = 3.5;
constexpr int kPatientGenerations = 4;

// The lines whose values later evaluations have needed. The oldest makes room.
class ReusedLines {
 public:
  [[nodiscard]] bool contains(uint64_t line) { return find(line) != nullptr; }
  void learn(uint64_t line) {
    if (!contains(line)) entries_[learnt_++ % entries_.size()] = {line, 1};
  }
  // A helper's line may make both a loop's state and a few temporaries.
  void confirm(uint64_t line) {
    constexpr int kForgivenMistakes = 8;
    if (Entry* entry = find(line)) entry->credit = kForgivenMistakes;
  }
  void doubt(uint64_t line) {
    if (Entry* entry = find(line)) --entry->credit;
  }

 private:
  struct Entry {
    uint64_t line = 0;
    int credit = 0;
  };
  Entry* find(uint64_t line) {
    for (size_t i = 0; i < std::min(learnt_, entries_.size()); ++i) {
      if (entries_[i].line == line && entries_[i].credit > 0) return &entries_[i];
    }
    return nullptr;
  }

  std::array<Entry, 128> entries_;
  size_t learnt_ = 0;
};
constinit thread_local ReusedLines reused_lines;

uint64_t line_key(const Node& node) {
  const Location& place = node.site.location;
  return absl::HashOf(static_cast<const void*>(place.file_name()), place.line(), place.column(),
                      static_cast<const void*>(node.site.name), node.dtype, node.shape.size());
}

bool matters(const Walk::Visit& visit) {
  return !visit.node->operands.empty() &&
         (visit.node->computed > 0 || (visit.is_held() && !visit.output));
}

}  // namespace

void ReusedValues::find_needs(Walk& walk) {
  const absl::Span<Walk::Visit> visits = walk.visits();
  for (size_t id = visits.size(); id-- > 0;) {
    const Node& node = *visits[id].node;
    Facts& facts = facts_[id];
    if (visits[id].output) facts.needed = 1;
    facts.has_new_use |= visits[id].output;
    facts.is_held |= visits[id].is_held();
    for (const Node* operand : node.operands) {
      Facts& source = facts_[operand->position];
      source.needed =
          ir::needed_of_operand(source.needed, node.op, facts.needed, node.size, operand->size);
      source.has_new_use |= node.computed == 0;
      // A broadcast is kept by keeping its operand, which is smaller.
      if (node.op != ir::Op::kBroadcast) continue;
      source.is_held |= facts.is_held && !visits[id].output;
      source.has_new_use |= facts.has_new_use;
    }
  }
}

bool ReusedValues::should_store(const Node& node, Facts& facts) {
  const bool is_large = node.bytes() > kLargeBytes;
  const bool expands =
      is_large && static_cast<double>(node.bytes()) > kLargeExpansion * facts.reads;
  const bool is_doubtful = expands || (is_large && facts.needed < kSmallPart);
  const int patience = is_doubtful ? kPatientGenerations : 1;
  facts.is_reused = node.computed > 0 && facts.has_new_use;
  if (!facts.is_held) {
    facts.generations += facts.is_reused || node.reused ? 1 : 0;
    if (facts.is_reused && facts.generations >= patience) learnt_lines_.push_back(line_key(node));
    return false;
  }
  if (facts.is_reused && node.computed + facts.needed >= (expands ? kFourTimesOver : kTwiceOver)) {
    if (!expands) learnt_lines_.push_back(line_key(node));
    return true;
  }
  // What `set` makes is a variable, and never a temporary.
  if (facts.generations >= patience || (node.op == ir::Op::kUpdate && !expands)) return true;
  const uint64_t line = line_key(node);
  facts.is_predicted =
      !expands && (reused_lines.contains(line) || std::ranges::count(learnt_lines_, line) > 0);
  return facts.is_predicted;
}

absl::Span<const int> ReusedValues::choose(Walk& walk, absl::Span<const Tensor> delivered) {
  chosen_.clear();
  facts_.clear();
  learnt_lines_.clear();
  const absl::Span<Walk::Visit> visits = walk.visits();
  if (std::ranges::none_of(visits, matters)) return {};
  facts_.resize(visits.size());
  for (const Tensor& tensor : delivered)
    facts_[Access::pointer(tensor)->position] = {.needed = 1, .has_new_use = true};
  find_needs(walk);

  for (size_t id = 0; id < visits.size(); ++id) {
    Walk::Visit& visit = visits[id];
    const Node& node = *visit.node;
    Facts& facts = facts_[id];
    facts.is_work = !ir::is_read_in_place(node.op);
    for (const Node* operand : node.operands) {
      const Facts& source = facts_[operand->position];
      facts.is_work |= source.is_work;
      facts.generations = std::max(facts.generations, source.generations);
      facts.reads += source.reads;
    }
    if (visit.output) {
      if (node.computed >= kSmallPart) learnt_lines_.push_back(line_key(node));
    } else if (facts.is_work && node.op != ir::Op::kBroadcast && !node.has_several_results()) {
      visit.output = should_store(node, facts);
      if (visit.output) chosen_.push_back(static_cast<int>(id));
    }
    const auto bytes = static_cast<double>(node.bytes());
    if (visit.output || node.is_stored()) {
      facts.is_work = false;
      facts.generations = 0;
      facts.reads = bytes;
    } else if (!node.has_several_results()) {
      facts.reads = std::min(facts.reads, bytes);
    }
  }
  return chosen_;
}

void ReusedValues::commit(Walk& walk) {
  const absl::Span<Walk::Visit> visits = walk.visits();
  for (size_t id = 0; id < visits.size(); ++id) {
    Node& node = *visits[id].node;
    if (node.predicted) note_right_prediction(node);
    if (facts_.empty()) continue;  // no operation outlives this evaluation
    node.computed += std::max(facts_[id].needed, std::numeric_limits<float>::min());
    node.reused |= facts_[id].is_reused;
    node.predicted = facts_[id].is_predicted;
  }
  for (const uint64_t line : learnt_lines_) reused_lines.learn(line);
}

void note_right_prediction(Node& node) {
  node.predicted = false;
  reused_lines.confirm(line_key(node));
}

void note_wrong_prediction(const Node& node) { reused_lines.doubt(line_key(node)); }

}  // namespace braze::frontend
