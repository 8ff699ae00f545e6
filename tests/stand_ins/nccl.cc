// A stand-in for NCCL, which takes several ranks on one GPU. It writes a line for each group of
// calls to nccl-calls.RANK, waits for the stream, and moves the data through the host and MPI.
#include <dlfcn.h>
#include <mpi.h>
#include <nccl.h>

#include <cstring>
#include <fstream>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "runtime/cuda/driver.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  MPI_Comm handle;
  int rank;
  int size;
};

namespace {

using Bytes = std::vector<char>;
using std::to_string;

struct Type {
  const char* name;
  MPI_Datatype handle;
  size_t bytes;
};

Type type_of(ncclDataType_t type) {
  if (type == ncclFloat32) return {"f32", MPI_FLOAT, 4};
  if (type == ncclFloat64) return {"f64", MPI_DOUBLE, 8};
  if (type == ncclInt32) return {"i32", MPI_INT32_T, 4};
  if (type == ncclInt64) return {"i64", MPI_INT64_T, 8};
  return {type == ncclUint8 ? "u8" : "unexpected", MPI_BYTE, 1};
}

MPI_Op op_of(ncclRedOp_t op) { return op == ncclSum ? MPI_SUM : MPI_MAX; }
std::string name_of(ncclRedOp_t op) {
  return op == ncclSum ? " sum" : op == ncclMax ? " max" : " unexpected";
}

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void record(const std::string& line) {
  std::ofstream("nccl-calls." + to_string(world_rank()), std::ios::app) << line << "\n";
}

void copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (bytes == 0) return;
  reinterpret_cast<decltype(&cuMemcpyAsync)>(dlsym(kDriver, "cuMemcpyAsync"))(
      reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, stream);
  reinterpret_cast<decltype(&cuStreamSynchronize)>(dlsym(kDriver, "cuStreamSynchronize"))(stream);
}

struct Call {
  std::string text;
  Bytes given;
  Bytes taken;
  void* to;
  cudaStream_t stream;
  MPI_Request request;
};
std::list<Call> calls;

// `given` and `taken` count how many times `count` elements go each way.
ncclResult_t start(const char* name, size_t count, ncclDataType_t type, const std::string& rest,
                   const void* from, size_t given, void* to, size_t taken, cudaStream_t stream,
                   const std::function<void(Call&, int, MPI_Datatype)>& post) {
  const size_t bytes = count * type_of(type).bytes;
  Call& call =
      calls.emplace_back(Call{name + (" " + to_string(count)) + " " + type_of(type).name + rest,
                              Bytes(given * bytes), Bytes(taken * bytes), to, stream});
  copy(call.given.data(), from, call.given.size(), stream);
  post(call, static_cast<int>(count), type_of(type).handle);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "the stand-in refuses"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  id->internal[0] = static_cast<char>(world_rank());
  return ncclSuccess;
}

// The rank that has made the id collects the members.
ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  record("CommInitRank " + to_string(rank) + " of " + to_string(size));
  std::vector<int> members(size, world_rank());
  if (rank > 0) {
    const int first = static_cast<unsigned char>(id.internal[0]);
    MPI_Send(members.data(), 1, MPI_INT, first, rank, MPI_COMM_WORLD);
    MPI_Recv(members.data(), size, MPI_INT, first, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  for (int other = 1; rank == 0 && other < size; ++other)
    MPI_Recv(&members[other], 1, MPI_INT, MPI_ANY_SOURCE, other, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  for (int other = 1; rank == 0 && other < size; ++other)
    MPI_Send(members.data(), size, MPI_INT, members[other], 0, MPI_COMM_WORLD);
  MPI_Group world{};
  MPI_Group group{};
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, size, members.data(), &group);
  *communicator = new ncclComm{{}, rank, size};
  MPI_Comm_create_group(MPI_COMM_WORLD, group, size, &(*communicator)->handle);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return calls.empty() ? ncclSuccess : ncclInvalidUsage; }

ncclResult_t ncclGroupEnd() {
  std::string line;
  for (Call& call : calls) {
    MPI_Wait(&call.request, MPI_STATUS_IGNORE);
    copy(call.to, call.taken.data(), call.taken.size(), call.stream);
    line += (line.empty() ? "" : ", ") + call.text;
  }
  record(line);
  calls.clear();
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t group, cudaStream_t stream) {
  return start("Send", count, type, " to " + to_string(peer), from, 1, nullptr, 0, stream,
               [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Isend(call.given.data(), n, each, peer, 0, group->handle, &call.request);
               });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  return start("Recv", count, type, " from " + to_string(peer), nullptr, 0, to, 1, stream,
               [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Irecv(call.taken.data(), n, each, peer, 0, group->handle, &call.request);
               });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t group, cudaStream_t stream) {
  const bool is_root = group->rank == root;
  return start("Broadcast", count, type, " from " + to_string(root), from, is_root ? 1 : 0, to, 1,
               stream, [&](Call& call, int n, MPI_Datatype each) {
                 if (is_root) call.taken = call.given;
                 MPI_Ibcast(call.taken.data(), n, each, root, group->handle, &call.request);
               });
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t group, cudaStream_t stream) {
  return start("Reduce", count, type, name_of(op) + " to " + to_string(root), from, 1, to,
               group->rank == root ? 1 : 0, stream, [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Ireduce(call.given.data(), call.taken.data(), n, each, op_of(op), root,
                             group->handle, &call.request);
               });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t group, cudaStream_t stream) {
  return start("AllReduce", count, type, name_of(op), from, 1, to, 1, stream,
               [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Iallreduce(call.given.data(), call.taken.data(), n, each, op_of(op),
                                group->handle, &call.request);
               });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t group, cudaStream_t stream) {
  return start("AllGather", count, type, "", from, 1, to, group->size, stream,
               [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Iallgather(call.given.data(), n, each, call.taken.data(), n, each,
                                group->handle, &call.request);
               });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t group, cudaStream_t stream) {
  return start("ReduceScatter", count, type, name_of(op), from, group->size, to, 1, stream,
               [&](Call& call, int n, MPI_Datatype each) {
                 MPI_Ireduce_scatter_block(call.given.data(), call.taken.data(), n, each, op_of(op),
                                           group->handle, &call.request);
               });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
