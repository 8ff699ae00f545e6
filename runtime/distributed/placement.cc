#include "runtime/distributed/placement.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "absl/strings/str_cat.h"
#include "runtime/debug/log.h"
#include "runtime/device/registry.h"
#include "runtime/device/thread_pool.h"
#include "support/digest.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

struct Claim {
  CoreSet cores;
  support::Digest hardware;
};

std::vector<Claim> gather_claims(Communicator& machine, const Claim& own) {
  std::vector<Claim> claims(machine.size());
  machine.post({Message::Kind::kAllGather, reinterpret_cast<const std::byte*>(&own),
                reinterpret_cast<std::byte*>(claims.data()), sizeof(own)});
  while (machine.count_unfinished() > 0) std::this_thread::yield();
  return claims;
}

// Each core counts for as much as is left of it by the others that may run there.
int share_of_cores(const CoreSet& own, const std::vector<Claim>& claims) {
  constexpr double kRoundingError = 1e-6;
  double share = kRoundingError;
  for (size_t core = 0; core < own.size(); ++core) {
    if (!own[core]) continue;
    const auto ranks =
        std::ranges::count_if(claims, [core](const Claim& claim) { return claim.cores[core]; });
    share += 1 / static_cast<double>(ranks);
  }
  return std::max(static_cast<int>(share), 1);
}

}  // namespace

absl::StatusOr<Placement> take_place(Communicator& machine) {
  const std::string setting(absl::NullSafeStringView(std::getenv("BRAZE_NCCL")));
  if (!setting.empty() && setting != "0" && setting != "1") {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_NCCL is \"", setting, "\", but must be 0 or 1"));
  }
  BRAZE_ASSIGN_OR_RETURN(const DeviceId id, choose_device_by_place(machine.rank()));
  BRAZE_ASSIGN_OR_RETURN(Device* const device, get_device(id));
  absl::StatusOr<std::string> identity = absl::UnavailableError("it is not asked for");
  if (setting != "0" && device->link_maker() != nullptr) {
    identity = device->link_maker()->identity();
    if (setting == "1") BRAZE_RETURN_IF_ERROR(identity.status());
  }

  const Claim own{usable_cores(), support::Digest::of(identity.value_or(""))};
  const std::vector<Claim> claims = gather_claims(machine, own);
  share_host_threads(share_of_cores(own.cores, claims));
  if (identity.ok() && setting != "1" &&
      std::ranges::count(claims, own.hardware, &Claim::hardware) > 1)
    identity = absl::UnavailableError("ranks share the GPU");
  if (is_logging()) {
    log_line(absl::StrCat(
        "place ", machine.rank(), " on this machine has ", to_string(id), " and ",
        host_threads().value_or(0), " threads; ",
        identity.ok() ? "it uses NCCL" : "it does not use NCCL: ", identity.status().message()));
  }
  return Placement{id, identity.ok() ? device : nullptr};
}

}  // namespace braze::runtime
