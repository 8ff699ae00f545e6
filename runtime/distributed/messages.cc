#include "runtime/distributed/messages.h"

namespace braze::runtime {
namespace {

using Kind = Message::Kind;

class MessageList {
 public:
  MessageList(const ir::Exchange& exchange, int rank, ir::DType dtype, const std::byte* from,
              std::byte* to)
      : collective_(exchange.collective),
        split_(collective_.split),
        join_(collective_.join),
        rank_(rank),
        ranks_(static_cast<int>(collective_.ranks)),
        dtype_(dtype),
        unit_(exchange.unit() * byte_size(dtype)),
        from_(from),
        to_(to) {}

  // MPI counts in int, and its own reduce-scatter passes everything through one rank when it must
  // not block. So only a link gets the calls for equal parts.
  std::vector<Message> list(Route route) && {
    using enum ir::CollectiveKind;
    const auto peer = static_cast<int>(collective_.peer);
    const bool is_one_call = route == Route::kLink && split_.is_even() && join_.is_even();
    switch (collective_.kind) {
      case kAllReduce:
        reduce(Kind::kAllReduce, from_, to_, unit_);
        break;
      case kReduceToRoot:
        reduce(Kind::kReduce, from_, rank_ == peer ? to_ : nullptr, unit_, peer);
        if (rank_ != peer) move(Kind::kZero, nullptr, to_, unit_);
        break;
      case kReduceScatter:
        is_one_call ? reduce(Kind::kReduceScatter, from_, to_, unit_ * split_.lengths[0])
                    : reduce_each_part();
        break;
      case kBroadcast:
        if (rank_ == peer) move(Kind::kCopy, from_, to_, unit_);
        move(Kind::kBroadcast, nullptr, to_, unit_, peer);
        break;
      case kAllGather:
        is_one_call ? move(Kind::kAllGather, from_, to_, unit_ * join_.lengths[0]) : pair_all();
        break;
      case kAllToAll:
        pair_all();
        break;
      case kShift:
        pair((rank_ + ranks_ + peer) % ranks_, (rank_ + ranks_ - peer) % ranks_);
        break;
      case kOpenShift:
        pair(rank_ + peer, rank_ - peer);
        break;
    }
    return std::move(messages_);
  }

 private:
  void move(Kind kind, const std::byte* from, std::byte* to, int64_t bytes, int peer = 0) {
    if (bytes > 0) messages_.push_back({kind, from, to, bytes, ir::DType::kU8, false, peer});
  }

  void reduce(Kind kind, const std::byte* from, std::byte* to, int64_t bytes, int root = 0) {
    if (bytes == 0) return;
    messages_.push_back(
        {kind, from, to, bytes / byte_size(dtype_), dtype_, collective_.takes_extreme(), root});
  }

  void reduce_each_part() {
    const std::byte* part = from_;
    for (int root = 0; root < ranks_; ++root) {
      const int64_t bytes = unit_ * split_.lengths[root];
      reduce(Kind::kReduce, std::exchange(part, part + bytes), rank_ == root ? to_ : nullptr, bytes,
             root);
    }
  }

  void pair(int receiver, int sender) {
    const int64_t given = unit_ * join_.length(rank_);
    const int64_t taken = unit_ * split_.length(rank_);
    const auto exists = [this](int rank) { return rank >= 0 && rank < ranks_; };
    if (!exists(sender)) move(Kind::kZero, nullptr, to_, taken);
    if (receiver == rank_) {
      return move(Kind::kCopy, from_ + given * split_.start(rank_),
                  to_ + taken * join_.start(rank_), given * split_.length(rank_));
    }
    if (exists(sender)) {
      move(Kind::kReceive, nullptr, to_ + taken * join_.start(sender), taken * join_.length(sender),
           sender);
    }
    if (exists(receiver)) {
      move(Kind::kSend, from_ + given * split_.start(receiver), nullptr,
           given * split_.length(receiver), receiver);
    }
  }

  // Each rank starts with another, so that none is asked by all at once.
  void pair_all() {
    for (int by = 0; by < ranks_; ++by) pair((rank_ + by) % ranks_, (rank_ + ranks_ - by) % ranks_);
  }

  const ir::Collective& collective_;
  const ir::Division& split_;
  const ir::Division& join_;
  int rank_;
  int ranks_;
  ir::DType dtype_;
  int64_t unit_;  // in bytes
  const std::byte* from_;
  std::byte* to_;
  std::vector<Message> messages_;
};

}  // namespace

int64_t elements_given(const ir::Exchange& exchange, int rank) {
  const ir::Division& split = exchange.collective.split;
  return exchange.unit() * (split.exists() ? split.total() : 1) *
         exchange.collective.join.length(rank);
}

int64_t elements_taken(const ir::Exchange& exchange, int rank) {
  const ir::Division& join = exchange.collective.join;
  return exchange.unit() * (join.exists() ? join.total() : 1) *
         exchange.collective.split.length(rank);
}

std::vector<Message> messages_of(const ir::Exchange& exchange, int rank, Route route,
                                 ir::DType dtype, const std::byte* from, std::byte* to) {
  return MessageList(exchange, rank, dtype, from, to).list(route);
}

}  // namespace braze::runtime
