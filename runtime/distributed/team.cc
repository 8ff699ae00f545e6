#include "runtime/distributed/team.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "support/status.h"

namespace braze::runtime {

Team::Team(Progress& progress, std::unique_ptr<Communicator> communicator, Device* linked)
    : progress_(&progress),
      rank_(communicator->rank()),
      size_(communicator->size()),
      line_(&progress.add_line(std::move(communicator))),
      linked_(linked) {}

absl::StatusOr<std::vector<std::string>> Team::share(const Purpose& purpose,
                                                     const ir::SourceLine& line, std::string note) {
  if (is_alone()) return std::vector{std::move(note)};
  const auto job = std::make_shared<Job>(Job{.items = {{&purpose, line}}, .note = std::move(note)});
  post(job);
  BRAZE_RETURN_IF_ERROR(wait(*job));
  job->notes.resize(size_);
  return std::move(job->notes);
}

// MPI takes no negative colour, so the first rank of each stands for it.
absl::StatusOr<std::unique_ptr<Team>> Team::split(int colour, const ir::SourceLine& line) {
  if (is_alone()) return std::make_unique<Team>();
  BRAZE_ASSIGN_OR_RETURN(const std::vector<std::string> colours,
                         share(Purpose("split"), line, absl::StrCat(colour)));
  const auto first = static_cast<int>(std::ranges::find(colours, colours[rank_]) - colours.begin());
  const Watch watch(absl::StrCat("rank ", rank_, " has waited in MPI_Comm_split"));
  return std::make_unique<Team>(*progress_, progress_->split(*line_, first), linked_);
}

absl::StatusOr<Link*> Team::link(const ir::SourceLine& line) {
  if (link_ != nullptr) return link_.get();
  const Purpose purpose("the start of NCCL");
  const auto on_every_rank = [&](const absl::Status& own) -> absl::Status {
    BRAZE_ASSIGN_OR_RETURN(const std::vector<std::string> errors,
                           share(purpose, line, std::string(own.message())));
    if (std::ranges::all_of(errors, &std::string::empty)) return absl::OkStatus();
    return absl::CancelledError(absl::StrCat("NCCL cannot start: ", by_ranks(errors),
                                             "; with BRAZE_NCCL=0, data goes through the host"));
  };
  const LinkMaker& maker = *linked_->link_maker();
  const absl::StatusOr<std::string> name = rank_ == 0 ? maker.new_name() : std::string();
  BRAZE_RETURN_IF_ERROR(on_every_rank(name.status()));
  BRAZE_ASSIGN_OR_RETURN(const std::vector<std::string> names, share(purpose, line, *name));
  const std::string what = absl::StrCat("rank ", rank_, " has waited for the others in NCCL");
  absl::StatusOr<std::unique_ptr<Link>> link = [&] {
    const Watch watch(what);
    return maker.open(names[0], rank_, size_);
  }();
  BRAZE_RETURN_IF_ERROR(on_every_rank(link.status()));
  link_ = *std::move(link);
  link_watch_.emplace(what, [this] { return link_->stuck_on(); });
  return link_.get();
}

void Team::finish_link() {
  if (link_ != nullptr) linked_->synchronize().IgnoreError();
  link_watch_.reset();
}

}  // namespace braze::runtime
