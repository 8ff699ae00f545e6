#include "runtime/distributed/transfer.h"

#include "absl/strings/str_cat.h"
#include "runtime/device/registry.h"
#include "support/readable.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// A saved program may come from another group, or from another of its ranks.
std::string why_it_does_not_fit(const Parcel& parcel, const Team& team) {
  const ir::Exchange& exchange = *parcel.exchange;
  if (exchange.collective.ranks != team.size()) {
    return absl::StrCat("the program was traced for a group of ",
                        support::counted(exchange.collective.ranks, "rank", "ranks"),
                        ", and this one has ", team.size());
  }
  const int bytes = byte_size(parcel.dtype);
  if (elements_given(exchange, team.rank()) * bytes != parcel.bytes_given ||
      elements_taken(exchange, team.rank()) * bytes != parcel.bytes_taken)
    return "the program was traced on a rank whose part has another length";
  return "";
}

}  // namespace

Transfer::Transfer(Team& team, Device& device, std::vector<Parcel> parcels, std::string obstacle,
                   std::shared_ptr<absl::Status> outcome)
    : team_(&team),
      device_(&device),
      parcels_(std::move(parcels)),
      obstacle_(std::move(obstacle)),
      outcome_(std::move(outcome)) {
  for (const Parcel& parcel : parcels_) {
    if (obstacle_.empty()) obstacle_ = why_it_does_not_fit(parcel, team);
  }
}

std::shared_ptr<Job> Transfer::new_job(Route route) const {
  auto job = std::make_shared<Job>(Job{.route = route, .obstacle = obstacle_, .outcome = outcome_});
  for (const Parcel& parcel : absl::MakeConstSpan(parcels_).subspan(linked_))
    job->items.push_back({parcel.purpose, parcel.line});
  return job;
}

absl::Status Transfer::start(Queue& queue) {
  if (team_->is_alone()) {
    if (!obstacle_.empty()) return absl::FailedPreconditionError(obstacle_);
    for (const Parcel& parcel : parcels_) {
      const ir::Collective& collective = parcel.exchange->collective;
      const bool is_reached =
          collective.kind != ir::CollectiveKind::kOpenShift || collective.peer == 0;
      if (parcel.bytes_taken == 0) continue;
      BRAZE_RETURN_IF_ERROR(is_reached ? queue.copy(parcel.to, parcel.from, parcel.bytes_taken)
                                       : queue.zero(parcel.to, parcel.bytes_taken));
    }
    return absl::OkStatus();
  }
  if (team_->can_link(*device_)) BRAZE_RETURN_IF_ERROR(send_through_link(queue));
  return linked_ < parcels_.size() ? send_through_host(queue) : absl::OkStatus();
}

absl::Status Transfer::send_through_link(Queue& queue) {
  while (linked_ < parcels_.size()) {
    const std::shared_ptr<Job> job = new_job(Route::kLink);
    team_->post(job);
    BRAZE_RETURN_IF_ERROR(team_->wait(*job));
    if (job->agreed == 0) break;
    BRAZE_ASSIGN_OR_RETURN(Link* const link, team_->link(parcels_[linked_].line));
    std::vector<Message> remote;
    for (const size_t end = linked_ + job->agreed; linked_ < end; ++linked_) {
      const Parcel& parcel = parcels_[linked_];
      for (const Message& message : messages_of(*parcel.exchange, team_->rank(), Route::kLink,
                                                parcel.dtype, parcel.from, parcel.to)) {
        if (!message.is_local()) {
          remote.push_back(message);
        } else if (message.kind == Message::Kind::kCopy) {
          BRAZE_RETURN_IF_ERROR(queue.copy(message.to, message.from, message.bytes()));
        } else {
          BRAZE_RETURN_IF_ERROR(queue.zero(message.to, message.bytes()));
        }
      }
    }
    BRAZE_ASSIGN_OR_RETURN(auto delivery, link->send(queue, remote));
    deliveries_.push_back(std::move(delivery));
  }
  return absl::OkStatus();
}

absl::Status Transfer::send_through_host(Queue& queue) {
  const std::shared_ptr<Job> job = new_job(Route::kHost);
  for (size_t i = 0; obstacle_.empty() && i < job->items.size(); ++i) {
    Parcel parcel = parcels_[linked_ + i];
    if (device_->id() != kHost) {
      BRAZE_ASSIGN_OR_RETURN(Device* const host, get_device(kHost));
      auto& [given, taken] = staged_.emplace_back();
      BRAZE_ASSIGN_OR_RETURN(given, host->allocate(parcel.bytes_given));
      BRAZE_ASSIGN_OR_RETURN(taken, host->allocate(parcel.bytes_taken));
      if (parcel.bytes_given > 0)
        BRAZE_RETURN_IF_ERROR(queue.read(given.data(), parcel.from, parcel.bytes_given));
      parcel.from = given.data();
      parcel.to = taken.data();
    }
    job->items[i].messages = messages_of(*parcel.exchange, team_->rank(), Route::kHost,
                                         parcel.dtype, parcel.from, parcel.to);
  }
  team_->post(job_ = job);
  return absl::OkStatus();
}

absl::Status Transfer::finish(Queue& queue) {
  absl::Status status = job_ == nullptr ? absl::OkStatus() : team_->wait(*job_);
  for (const auto& delivery : deliveries_) status.Update(delivery->put_before_later_work(queue));
  for (size_t i = 0; status.ok() && job_ != nullptr && i < staged_.size(); ++i) {
    const Parcel& parcel = parcels_[linked_ + i];
    if (parcel.bytes_taken > 0)
      status = queue.write(parcel.to, staged_[i].second.data(), parcel.bytes_taken);
  }
  return status;
}

}  // namespace braze::runtime
