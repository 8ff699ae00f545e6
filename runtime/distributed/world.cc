#include "runtime/distributed/world.h"

#include <unistd.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/debug/log.h"
#include "runtime/device/registry.h"
#include "runtime/distributed/placement.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

constinit World* joined_world = nullptr;
constinit pid_t rank_process = 0;  // a child of fork is no rank
constinit int world_rank = 0;
constinit bool has_left = false;

// The number of ranks that a launcher has started, 1 if it does not say, or 0 if there is none.
// mpirun may itself run under srun, so its variables come first.
int launched_ranks() {
  int ranks = 0;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(name)), &ranks)) return ranks;
  }
  if (absl::SimpleAtoi(absl::NullSafeStringView(std::getenv("SLURM_STEP_NUM_TASKS")), &ranks) &&
      ranks > 1)
    return ranks;
  return std::getenv("PMIX_RANK") == nullptr ? 0 : 1;
}

[[noreturn]] void end_job(int status, const std::string& why) {
  log_line(absl::StrCat("rank ", world_rank, " ends the job: ", why));
  std::fflush(nullptr);
  abort_mpi(status);
}

// MPI_Finalize would wait for ranks that may be waiting for this one.
void end_own_mpi(int status, void* /*nothing*/) {
  if (getpid() != rank_process || has_left) return;
  if (status != 0) end_job(status, absl::StrCat("it exits with the status ", status));
  finalize_mpi();
}

}  // namespace

absl::StatusOr<World*> World::get() {
  static const auto* const kWorld = new absl::StatusOr<World*>(join());
  if (rank_process != 0 && getpid() != rank_process)
    return absl::FailedPreconditionError("a child of fork is not a rank, and has no groups");
  return *kWorld;
}

absl::StatusOr<World*> World::join() {
  BRAZE_RETURN_IF_ERROR(read_rank_timeout());
  auto world = std::make_unique<World>();
  const int launched = launched_ranks();
  if (launched == 0 && !has_application_started_mpi()) {
    BRAZE_ASSIGN_OR_RETURN(world->device_, default_device_id());
    world->add(std::make_unique<Team>());
    return world.release();
  }

  const Watch watch("this rank has waited for the others to call distributed::world()");
  BRAZE_ASSIGN_OR_RETURN(MpiSession session, start_mpi(leave));
  rank_process = getpid();
  world_rank = session.world->rank();
  absl::StatusOr<Placement> place = take_place(*session.world->same_machine());
  // This comes after the device has opened, and so runs before its driver closes.
  if (session.is_ours) on_exit(end_own_mpi, nullptr);
  BRAZE_RETURN_IF_ERROR(place.status());
  if (session.is_ours && session.world->size() == 1 && launched > 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the launcher has started ", launched, " ranks, but they cannot find each other with ",
        mpi_version().value_or("MPI"), "; use its own mpirun, or srun with --mpi=pmix"));
  }
  world->device_ = place->device;
  world->progress_ = std::make_unique<Progress>(session.allows_threads);
  world->add(std::make_unique<Team>(*world->progress_, std::move(session.world), place->linked));
  return joined_world = world.release();
}

// A rank that still expects this one in any group finds the exit there, and reports it.
void World::leave() {
  has_left = true;
  if (joined_world == nullptr) end_job(1, "it has failed to join the others");
  const std::lock_guard lock(joined_world->mutex_);
  const Purpose purpose("the program's exit");
  std::vector<std::shared_ptr<Job>> jobs;
  for (const std::unique_ptr<Team>& team : joined_world->teams_) {
    if (joined_world->progress_->status().ok()) team->finish_link();
    team->post(
        jobs.emplace_back(std::make_shared<Job>(Job{.items = {{&purpose}}, .is_exit = true})));
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (const absl::Status status = joined_world->teams_[i]->wait(*jobs[i]); !status.ok())
      end_job(1, std::string(status.message()));
  }
  joined_world->progress_->stop(absl::CancelledError("MPI has been finalised"));
}

absl::StatusOr<Team*> World::team(int64_t number) {
  const std::lock_guard lock(mutex_);
  if (number < std::ssize(teams_)) return teams_[number].get();
  return absl::FailedPreconditionError(absl::StrCat(
      "a collective is for the group of split number ", number, ", but this process has made ",
      teams_.size() - 1, "; split as the program that saved it did"));
}

int64_t World::add(std::unique_ptr<Team> team) {
  const std::lock_guard lock(mutex_);
  teams_.push_back(std::move(team));
  return std::ssize(teams_) - 1;
}

}  // namespace braze::runtime
