
#include <cpuid.h>
#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "absl/strings/ascii.h"
#include "runtime/cpu/backend.h"
#include "runtime/cpu/calls.h"
#include "runtime/cpu/linker.h"
#include "runtime/cpu/onednn.h"
#include "runtime/device/device.h"
#include "runtime/device/registry.h"
#include "runtime/device/thread_pool.h"
#include "support/address_space.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// Blocks from this size up are mapped, in huge pages where the system allows.
constexpr int64_t kMappedBytes = int64_t{1} << 20;
constexpr size_t kBlockAlignment = 256;

// Round to nearest and keep subnormals, also in a program that was linked with -ffast-math or that
// traps on invalid operations. The program's own mode and flags come back afterwards.
class StandardArithmetic {
 public:
  StandardArithmetic() : outer_(_mm_getcsr()) {
    if ((outer_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
  }
  StandardArithmetic(const StandardArithmetic&) = delete;
  StandardArithmetic& operator=(const StandardArithmetic&) = delete;
  ~StandardArithmetic() {
    if (_mm_getcsr() != outer_) _mm_setcsr(outer_);
  }

 private:
  unsigned outer_;
};

void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  parallel_for(bytes, bytes / 2, [=](int64_t begin, int64_t end) {
    std::memcpy(static_cast<std::byte*>(to) + begin, static_cast<const std::byte*>(from) + begin,
                end - begin);
  });
}

class CpuFaultFlag final : public FaultFlag {
 public:
  [[nodiscard]] State state() const override { return flag_ == 0 ? State::kClear : State::kRaised; }
  [[nodiscard]] int32_t* address() override { return &flag_; }

 private:
  int32_t flag_ = 0;
};

class CpuQueue final : public Queue {
 public:
  absl::Status launch(const Launch& launch, absl::Span<uint64_t> words) override {
    const codegen::CpuEntry entry = static_cast<const CpuKernel&>(*launch.kernel).entry;
    const auto& starts = launch.part_starts;
    const auto run_blocks = [&](int64_t begin, int64_t end) {
      for (auto part = std::ranges::upper_bound(starts, begin) - starts.begin() - 1; begin < end;
           ++part) {
        const int64_t stop = std::min(end, starts[part + 1]);
        if (stop == begin) continue;
        // A set of blocks goes to the thread that has its first.
        const int64_t set = launch.in_turn.empty() ? 1 : launch.in_turn[part];
        entry(words.data() + launch.header_words + part * launch.part_words,
              ir::round_up(begin - starts[part], set), ir::round_up(stop - starts[part], set));
        begin = stop;
      }
    };
    std::atomic<int64_t> next = 0;
    parallel_for(launch.blocks(), launch.cost, [&](int64_t begin, int64_t end) {
      const StandardArithmetic mode;
      if (!launch.in_order) return run_blocks(begin, end);
      for (; begin < end; ++begin) {
        const int64_t block = next++;
        run_blocks(block, block + 1);
      }
    });
    return absl::OkStatus();
  }

  absl::Status copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    copy_bytes(to, from, bytes);
    return absl::OkStatus();
  }

  absl::Status zero(std::byte* data, int64_t bytes) override {
    std::memset(data, 0, bytes);
    return absl::OkStatus();
  }

  absl::Status read(void* host, const std::byte* from, int64_t bytes) override {
    std::memcpy(host, from, bytes);
    return absl::OkStatus();
  }

  absl::Status write(std::byte* to, const void* host, int64_t bytes) override {
    std::memcpy(to, host, bytes);
    return absl::OkStatus();
  }

  absl::Status show_faults() override { return absl::OkStatus(); }

  absl::StatusOr<std::shared_ptr<FaultFlag>> new_fault_flag() override {
    return std::make_shared<CpuFaultFlag>();
  }

  // Runs overlap on the CPU, so each has its own.
  uint32_t* arrival_counters() override {
    counters_.resize(ir::kArrivalCounterCount);
    return counters_.data();
  }

  [[nodiscard]] void* stream() const override { return nullptr; }

 private:
  std::vector<uint32_t> counters_;
};

ir::Target host_target() {
  ir::Target target = ir::cpu_target();
  if (__builtin_cpu_supports("avx512f")) target.vector_registers = 32;
  return target;
}

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device(kHost, host_target()) {}

  [[nodiscard]] bool has_library(ir::OptionalCall call) const override { return has_onednn(call); }

  [[nodiscard]] std::string model() const override {
    constexpr unsigned kFirstBrandLeaf = 0x80000002;
    std::array<unsigned, 13> text{};  // three leaves of four words, and a terminator
    for (unsigned leaf = 0; leaf < 3; ++leaf) {
      unsigned* words = &text[4 * leaf];
      __get_cpuid(kFirstBrandLeaf + leaf, words, words + 1, words + 2, words + 3);
    }
    return std::string(absl::StripAsciiWhitespace(reinterpret_cast<const char*>(text.data())));
  }

  absl::StatusOr<Buffer> upload(const void* host, int64_t bytes) override {
    BRAZE_ASSIGN_OR_RETURN(Buffer buffer, allocate(bytes));
    copy_bytes(buffer.data(), host, bytes);
    return buffer;
  }

  absl::Status download(const Buffer& source, int64_t offset, int64_t bytes, void* host) override {
    copy_bytes(host, source.data() + offset, bytes);
    return absl::OkStatus();
  }

  absl::Status synchronize() override { return absl::OkStatus(); }

  [[nodiscard]] absl::Status check_address(const void* /*address*/) const override {
    return absl::OkStatus();
  }

  absl::Status submit(QueueWork work) override {
    CpuQueue queue;
    return work(queue);
  }

  absl::StatusOr<KernelHandle> load(const ir::Kernel& /*kernel*/,
                                    const std::string& binary) override {
    return link_object(binary);
  }

  PreparedCall prepare_call(const CallSetup& setup) override { return prepare_cpu_call(setup); }

 private:
  absl::StatusOr<std::byte*> obtain(int64_t bytes) override {
    constexpr std::string_view kPurpose = "store a tensor";
    void* data = nullptr;
    if (bytes < kMappedBytes) {
      // Asking takes a system call, so small blocks ask together.
      if (unchecked_bytes_.fetch_add(bytes) + bytes >= kMappedBytes) {
        BRAZE_RETURN_IF_ERROR(support::Room().for_heap(kMappedBytes, kPurpose));
        unchecked_bytes_ = 0;
      }
      if (posix_memalign(&data, kBlockAlignment, bytes) != 0) return support::no_room_to(kPurpose);
    } else {
      const support::Room room;
      BRAZE_RETURN_IF_ERROR(room.for_mapping(bytes, kPurpose));
      data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (data == MAP_FAILED) return support::no_room_to(kPurpose);
      madvise(data, bytes, MADV_HUGEPAGE);  // only advice
    }
    return static_cast<std::byte*>(data);
  }

  void give_back(std::byte* data, int64_t bytes) override {
    if (bytes < kMappedBytes) {
      std::free(data);
    } else {
      munmap(data, bytes);
    }
  }

  std::atomic<int64_t> unchecked_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> open_cpu() {
  BRAZE_RETURN_IF_ERROR(host_threads().status());
  support::set_cache_releaser([] {
    if (Device* cpu = find_open_device(kHost)) cpu->allocator().try_to_release_cached();
  });
  return std::make_unique<CpuDevice>();
}

}  // namespace braze::runtime
