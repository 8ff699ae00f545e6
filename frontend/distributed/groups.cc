#include "frontend/distributed/groups.h"

#include <list>

#include "frontend/device/devices.h"
#include "frontend/trace/node.h"
#include "runtime/distributed/world.h"
#include "support/fork_gate.h"

namespace braze {

using namespace frontend;

struct distributed::Group::Contents {
  runtime::World* world;
  int64_t number;
  runtime::Team* team;
};

int64_t frontend::number_of(const distributed::Group& group) {
  return Access::contents(group)->number;
}

std::vector<std::string> frontend::share_notes(int64_t group, std::string purpose,
                                               std::string note) {
  runtime::Team* const team = checked(checked(runtime::World::get())->team(group));
  return checked(
      team->share(runtime::Purpose(std::move(purpose)), line_of(Call::site()), std::move(note)));
}

namespace distributed {

int Group::rank() const { return contents_->team->rank(); }
int Group::size() const { return contents_->team->size(); }
Device Group::device() const { return device_named(contents_->world->device()); }

Group Group::split(int colour, Location location) const {
  const Call call("split", location);
  runtime::World* const all = checked(runtime::World::get());
  const int64_t number = all->add(checked(contents_->team->split(colour, line_of(Call::site()))));
  static constinit std::mutex mutex;
  static auto* const kGroups = new std::list<Contents>;
  const support::Lock lock(mutex);
  return Access::with_contents<Group>(
      &kGroups->emplace_back(Contents{all, number, *all->team(number)}));
}

Group world(Location location) {
  const Call call("world", location);
  runtime::World* const all = checked(runtime::World::get());
  static const Access::ContentsOf<Group> kWorld{all, 0, *all->team(0)};
  return Access::with_contents<Group>(&kWorld);
}

void set_timeout(std::chrono::duration<double> timeout, Location location) {
  const Call call("set_timeout", location);
  if (!(timeout.count() > 0)) fail("the timeout must be above 0, not ", timeout.count(), " s");
  runtime::set_rank_timeout(timeout.count());
}

void barrier(const Group& group, Location location) {
  const Call call("barrier", location);
  share_notes(number_of(group), "barrier", "");
}

}  // namespace distributed
}  // namespace braze
