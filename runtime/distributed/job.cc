#include "runtime/distributed/job.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/source_lines.h"
#include "runtime/distributed/rounds.h"
#include "support/digest.h"

namespace braze::runtime {
namespace {

constexpr int64_t kReportBytes = 1024;
constexpr size_t kMostListed = 8;

// Each field is followed by its negative, so one maximum gives both ends of its range.
class Header {
 public:
  enum Field : uint8_t { kFirst, kCount, kAll, kRoute, kObstacle, kLapses, kNoteBytes, kFields };

  Header(const Job& job, size_t count) {
    uint64_t all = 0;
    for (const Job::Item& item : absl::MakeConstSpan(job.items).subspan(job.agreed, count))
      all = support::Digest::of_words({all, item.purpose->signature}).low;
    set(kFirst, job.items[job.agreed].purpose->signature);
    set(kCount, count);
    set(kAll, all);
    set(kRoute, static_cast<uint64_t>(job.route));
    set(kObstacle, job.obstacle.size());
    set(kLapses, job.lapses.count);
    set(kNoteBytes, job.note ? job.note->size() : 0);
  }

  Message message() {
    return {Message::Kind::kAllReduce,
            reinterpret_cast<const std::byte*>(own_.data()),
            reinterpret_cast<std::byte*>(most_.data()),
            std::ssize(own_),
            ir::DType::kI64,
            true};
  }
  [[nodiscard]] int64_t most(Field field) const { return most_[2 * field]; }
  [[nodiscard]] int64_t least(Field field) const { return -most_[2 * field + 1]; }
  [[nodiscard]] bool differs(Field field) const { return most(field) != least(field); }

 private:
  void set(Field field, uint64_t value) {
    own_[2 * field] = static_cast<int64_t>(value & INT64_MAX);
    own_[2 * field + 1] = -own_[2 * field];
  }

  std::array<int64_t, 2 * kFields> own_{};
  std::array<int64_t, 2 * kFields> most_{};
};

// A text from each rank, cut to at most `bytes`.
class Texts {
 public:
  Texts(const std::string& text, int64_t bytes, int ranks)
      : slot_(bytes + kLengthBytes), own_(slot_, '\0'), all_(slot_ * ranks, '\0') {
    const int64_t length = std::min(std::ssize(text), bytes);
    std::memcpy(own_.data(), &length, kLengthBytes);
    text.copy(own_.data() + kLengthBytes, length);
  }

  Message message() {
    return {Message::Kind::kAllGather, reinterpret_cast<const std::byte*>(own_.data()),
            reinterpret_cast<std::byte*>(all_.data()), slot_};
  }
  [[nodiscard]] std::vector<std::string> by_rank() const {
    std::vector<std::string> texts;
    for (size_t first = 0; first < all_.size(); first += slot_) {
      int64_t length = 0;
      std::memcpy(&length, &all_[first], kLengthBytes);
      texts.push_back(all_.substr(first + kLengthBytes, length));
    }
    return texts;
  }

 private:
  static constexpr int64_t kLengthBytes = sizeof(int64_t);

  int64_t slot_;
  std::string own_;
  std::string all_;
};

struct Objection {
  std::string cause;
  std::string own_report;
};

// Every rank finds one, or none does.
std::optional<Objection> objection_to(const Header& header, const Job& job) {
  const bool disagree = header.differs(Header::kFirst);
  if (header.differs(Header::kLapses) && (disagree || !job.is_exit)) {
    const bool is_ahead = job.lapses.count > header.least(Header::kLapses);
    return Objection{"the ranks are out of step, since a call has failed on only some of them: ",
                     is_ahead ? job.lapses.last : ""};
  }
  if (disagree) return Objection{"the ranks disagree: ", job.current()};
  if (header.most(Header::kObstacle) == 0) return std::nullopt;
  return Objection{"not every rank can join " + job.current() + ": ", job.obstacle};
}

Conversation agree_and_send(Job* job, Communicator* communicator) {
  size_t count = job->items.size();
  while (count > 0) {
    Header header(*job, count);
    communicator->post(header.message());
    co_await std::suspend_always();

    if (const std::optional<Objection> objection = objection_to(header, *job)) {
      Texts reports(objection->own_report, kReportBytes, communicator->size());
      communicator->post(reports.message());
      co_await std::suspend_always();
      if (job->is_exit) continue;
      *job->outcome = absl::CancelledError(objection->cause + by_ranks(reports.by_rank()));
      job->is_out_of_step = header.differs(Header::kLapses);
      note_shared_failure();
      co_return;
    }
    if (header.differs(Header::kRoute)) {
      if (job->route == Route::kLink) co_return;
      continue;
    }
    if (header.differs(Header::kAll)) {
      count = header.differs(Header::kCount) ? header.least(Header::kCount) : 1;
      continue;
    }
    if (job->route == Route::kLink) {
      job->agreed = count;
      co_return;
    }

    job->is_moving_data = true;
    if (job->note && header.most(Header::kNoteBytes) > 0) {
      Texts notes(*job->note, header.most(Header::kNoteBytes), communicator->size());
      communicator->post(notes.message());
      co_await std::suspend_always();
      job->notes = notes.by_rank();
    }
    Rounds rounds(absl::MakeConstSpan(job->items).subspan(job->agreed, count));
    while (rounds.post_next(*communicator)) co_await std::suspend_always();
    job->is_moving_data = false;
    job->agreed += count;
    count = job->items.size() - job->agreed;
  }
}

}  // namespace

Purpose::Purpose(std::string words)
    : text(std::move(words)), signature(support::Digest::of(text).low) {}

std::string Job::current() const {
  const Item& item = items[std::min(agreed, items.size() - 1)];
  const std::string place = ir::in_scope(ir::to_string(item.line), item.line);
  return absl::StrCat(item.purpose->text, place.empty() ? "" : " at ", place);
}

std::string list_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? absl::StrCat(ranks[first])
                                 : absl::StrCat(ranks[first], "-", ranks[last]));
  }
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", absl::StrJoin(runs, ", "));
}

std::string by_ranks(const std::vector<std::string>& texts) {
  std::vector<std::pair<std::string, std::vector<int>>> kinds;
  for (int rank = 0; rank < std::ssize(texts); ++rank) {
    if (texts[rank].empty()) continue;
    auto known = std::ranges::find(kinds, texts[rank], &decltype(kinds)::value_type::first);
    if (known == kinds.end()) known = kinds.insert(known, {texts[rank], {}});
    known->second.push_back(rank);
  }
  std::vector<std::string> parts;
  for (const auto& [text, ranks] : kinds) {
    if (parts.size() < kMostListed) parts.push_back(absl::StrCat(list_ranks(ranks), ": ", text));
  }
  return absl::StrCat(absl::StrJoin(parts, "; "), kinds.size() > kMostListed ? "; and more" : "");
}

Conversation converse(Job* job, Communicator* communicator) {
  return agree_and_send(job, communicator);
}

}  // namespace braze::runtime
