// The build compiles this only where it has no MPI.
#include <dlfcn.h>

#include "runtime/distributed/mpi.h"
#include "support/unreachable.h"

namespace braze::runtime {

// An application that has MPI may be one rank of many, and must not be taken to be alone.
bool has_application_started_mpi() { return dlsym(RTLD_DEFAULT, "MPI_Initialized") != nullptr; }

absl::StatusOr<MpiSession> start_mpi(void (* /*leave*/)()) { return mpi_version().status(); }
void finalize_mpi() { support::unreachable(); }
void abort_mpi(int /*status*/) { support::unreachable(); }

absl::StatusOr<std::string> mpi_version() {
  return absl::UnavailableError("this copy of Braze was built without MPI's headers");
}

}  // namespace braze::runtime
