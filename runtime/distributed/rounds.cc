#include "runtime/distributed/rounds.h"

#include <algorithm>
#include <cstring>

namespace braze::runtime {
namespace {

// A ring passes on one rank's share of a piece at a time.
constexpr int64_t kPieceBytesPerRank = 256 << 10;
constexpr int64_t kLargestPieceBytes = 64 << 20;

Message take_piece(Message& message, int64_t bytes) {
  Message piece = message;
  piece.count = std::min(message.count, bytes / byte_size(message.dtype));
  message.count -= piece.count;
  if (message.from != nullptr) message.from += piece.bytes();
  if (message.to != nullptr) message.to += piece.bytes();
  return piece;
}

}  // namespace

Rounds::Rounds(absl::Span<const Job::Item> items) {
  using enum Message::Kind;
  for (const Job::Item& item : items) {
    for (const Message& message : item.messages) {
      if (message.kind == kCopy) {
        std::memcpy(message.to, message.from, message.bytes());
      } else if (message.kind == kZero) {
        std::memset(message.to, 0, message.bytes());
      } else if (message.kind == kAllReduce) {
        const auto alike = std::ranges::find_if(shared_, [&](const Shared& shared) {
          return shared.parts[0].dtype == message.dtype &&
                 shared.parts[0].takes_maximum == message.takes_maximum;
        });
        (alike == shared_.end() ? shared_.emplace_back() : *alike).parts.push_back(message);
      } else {
        (message.kind == kSend || message.kind == kReceive ? pairs_ : collectives_)
            .push_back(message);
      }
    }
  }
  for (auto& [parts, given, taken] : shared_) {
    Message& whole = collectives_.emplace_back(parts[0]);
    if (parts.size() == 1) continue;
    for (const Message& part : parts)
      given.insert(given.end(), part.from, part.from + part.bytes());
    taken.resize(given.size());
    whole.from = given.data();
    whole.to = taken.data();
    whole.count = std::ssize(given) / byte_size(whole.dtype);
  }
}

bool Rounds::post_next(Communicator& communicator) {
  const bool has_more = !pairs_.empty() || next_ < collectives_.size();
  for (Message& message : std::exchange(pairs_, {})) {
    while (message.count > 0) communicator.post(take_piece(message, kLargestPieceBytes));
  }
  if (next_ < collectives_.size()) {
    const int64_t bytes = std::min(kPieceBytesPerRank * communicator.size(), kLargestPieceBytes);
    communicator.post(take_piece(collectives_[next_], bytes));
    if (collectives_[next_].count == 0) ++next_;
  }
  if (has_more) return true;
  for (const auto& [parts, given, taken] : shared_) {
    const std::byte* next = taken.data();
    for (size_t i = 0; !taken.empty() && i < parts.size(); next += parts[i++].bytes())
      std::memcpy(parts[i].to, next, parts[i].bytes());
  }
  return false;
}

}  // namespace braze::runtime
