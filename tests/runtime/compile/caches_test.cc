// The allocator and the caches, each on its own.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "runtime/compile/disk_cache.h"
#include "runtime/compile/kernel_cache.h"
#include "runtime/device/allocator.h"
#include "support/lru_cache.h"
#include "tests/support/scratch_folder.h"

namespace braze::runtime {
namespace {

namespace fs = std::filesystem;
using test::ScratchFolder;
using ::testing::ElementsAre;
using ::testing::Optional;

constexpr int64_t kMebibyte = 1 << 20;

// Hands out addresses with no memory behind them.
struct CountingSource : MemorySource {
  absl::StatusOr<std::byte*> obtain(int64_t bytes) override {
    if (bytes > size - held) return absl::ResourceExhaustedError("full");
    held += bytes;
    return reinterpret_cast<std::byte*>(++obtained * 256);
  }
  void give_back(std::byte* /*data*/, int64_t bytes) override { held -= bytes; }

  int64_t size = Allocator::kNoLimit;
  int64_t held = 0;
  int64_t obtained = 0;
};

class Allocation : public ::testing::Test {
 protected:
  void TearDown() override {
    allocator_.set_limit(0);
    EXPECT_EQ(source_.held, 0);
    EXPECT_EQ(allocator_.usage().in_use, 0);
  }

  CountingSource source_;
  Allocator allocator_{source_, "test:0"};
};

TEST_F(Allocation, ABlockOfASimilarSizeIsReused) {
  const std::byte* first = allocator_.allocate(1'000'000)->data();
  const Buffer second = *allocator_.allocate(1'000'100);
  EXPECT_EQ(second.data(), first);
  EXPECT_EQ(second.bytes(), 1'000'100);
  EXPECT_EQ(source_.obtained, 1);
}

TEST_F(Allocation, OrderedBlocksDoNotDependOnTheOrderOfRelease) {
  const std::vector<int64_t> sizes(4, 1000);
  std::vector<Buffer> buffers(sizes.size());
  ASSERT_TRUE(allocator_.allocate(sizes, buffers.data()).ok());
  std::vector<int> release = {0, 1, 2, 3};
  do {
    for (const int i : release) buffers[i] = Buffer();
    allocator_.order_cached(sizes);
    ASSERT_TRUE(allocator_.allocate(sizes, buffers.data()).ok());
    EXPECT_TRUE(std::ranges::is_sorted(buffers, {}, &Buffer::data));
  } while (std::ranges::next_permutation(release).found);
  EXPECT_EQ(source_.obtained, 4);
}

TEST_F(Allocation, CountsPaddedBytesAndTheirPeak) {
  const Buffer kept = *allocator_.allocate(1);
  EXPECT_TRUE(allocator_.allocate(1000).ok());
  EXPECT_EQ(allocator_.usage().in_use, 16);
  EXPECT_EQ(allocator_.usage().peak, 16 + 1008);
  allocator_.reset_peak();
  EXPECT_EQ(allocator_.usage().peak, 16);
}

TEST_F(Allocation, NoBytesNeedNoMemory) {
  allocator_.set_limit(0);
  EXPECT_EQ(allocator_.allocate(0)->data(), nullptr);
}

TEST_F(Allocation, OnlyASingleHandleOnOurOwnMemoryIsASoleOwner) {
  Buffer buffer = *allocator_.allocate(64);
  EXPECT_TRUE(buffer.solely_owned());
  const Buffer other = buffer;
  EXPECT_FALSE(other.solely_owned());
  buffer = Buffer::borrow(other.data(), 64);
  EXPECT_TRUE(other.solely_owned());
  EXPECT_FALSE(buffer.solely_owned());
}

TEST_F(Allocation, AllOfTheLimitCanBeUsedAndNoMore) {
  allocator_.set_limit(1'000'000);
  const Buffer most = *allocator_.allocate(999'984);
  const Buffer rest = *allocator_.allocate(16);
  EXPECT_EQ(source_.held, 1'000'000);
  EXPECT_EQ(
      allocator_.allocate(1).status(),
      absl::ResourceExhaustedError("out of memory on test:0: 1 bytes more are needed, "
                                   "1000000 bytes are in use, and the limit is 1000000 bytes"));
}

TEST_F(Allocation, CachedBlocksMakeRoomUnderALimit) {
  allocator_.set_limit(10 * kMebibyte);
  EXPECT_TRUE(allocator_.allocate(5 * kMebibyte).ok());
  EXPECT_TRUE(allocator_.allocate(8 * kMebibyte).ok());
  EXPECT_EQ(source_.held, 8 * kMebibyte);
}

TEST_F(Allocation, AFullDeviceIsAskedAgainForTheExactSizeWithTheCacheEmpty) {
  source_.size = 8 * kMebibyte + 16;
  EXPECT_TRUE(allocator_.allocate(5 * kMebibyte).ok());
  EXPECT_TRUE(allocator_.allocate(source_.size).ok());
  const absl::Status status = allocator_.allocate(9 * kMebibyte).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr("9.0 MiB more are needed"));
  EXPECT_EQ(allocator_.usage().peak, source_.size);
}

TEST_F(Allocation, ASweepOverSizesDoesNotKeepThemAll) {
  for (int64_t size = 1; size <= 1000; ++size) {
    ASSERT_TRUE(allocator_.allocate(size * kMebibyte).ok());
  }
  EXPECT_LT(source_.held, 1700 * kMebibyte);
}

TEST(BorrowedBuffer, IsAsAlignedAsItsAddressAndItsLength) {
  alignas(16) std::array<std::byte, 64> memory{};
  EXPECT_EQ(Buffer::borrow(memory.data(), 64).alignment(), 16);
  EXPECT_EQ(Buffer::borrow(memory.data() + 4, 32).alignment(), 4);
  EXPECT_EQ(Buffer::borrow(memory.data(), 18).alignment(), 2);
}

TEST(BorrowedBuffer, IsReleasedOnceByItsLastHandle) {
  int releases = 0;
  Buffer first = Buffer::borrow(&releases, 4, [&] { ++releases; });
  Buffer second = first;
  first = Buffer();
  EXPECT_EQ(releases, 0);
  second = Buffer();
  EXPECT_EQ(releases, 1);
}

// These all fall in one shard of a disk cache.
support::Digest key(uint64_t number) { return {.low = number}; }

TEST(LruCache, ForgetsWhatWasUsedLongestAgo) {
  support::LruCache<int> cache(3);
  for (const int value : {1, 2, 3}) EXPECT_THAT(cache.put(key(value), value, 1), ElementsAre());
  EXPECT_EQ(*cache.find(key(1)), 1);
  EXPECT_THAT(cache.put(key(4), 4, 2), ElementsAre(2, 3));
  EXPECT_EQ(cache.find(key(2)), nullptr);
  EXPECT_THAT(cache.put(key(4), 5, 100), ElementsAre(4, 1));
  EXPECT_EQ(*cache.find(key(4)), 5);
}

TEST(Digest, IsTheSameInEveryProcess) {
  EXPECT_EQ(support::Digest::of("").hex(), "99aa06d3014798d86001c324468d497f");
}

class OnDisk : public ::testing::Test {
 protected:
  ScratchFolder folder_;
  DiskCache disk_{folder_.path(), int64_t{DiskCache::kShards} * 4000};
};

TEST_F(OnDisk, AnEntryComesBackWhole) {
  const std::string contents("a\0b\nc", 5);
  EXPECT_EQ(disk_.read(key(1)), std::nullopt);
  disk_.write(key(1), contents);
  EXPECT_THAT(disk_.read(key(1)), Optional(contents));
  EXPECT_EQ(folder_.files().size(), 1);
}

TEST_F(OnDisk, ACutOrAlteredEntryIsAMiss) {
  disk_.write(key(1), "contents");
  const fs::path file = folder_.files()[0];
  const auto size = static_cast<int>(fs::file_size(file));
  for (int position = 0; position < size; ++position) {
    std::fstream(file).seekp(position).put('#');
    EXPECT_EQ(disk_.read(key(1)), std::nullopt) << position;
    disk_.write(key(1), "contents");
    fs::resize_file(file, position);
    EXPECT_EQ(disk_.read(key(1)), std::nullopt) << position;
    disk_.write(key(1), "contents");
  }
  EXPECT_THAT(disk_.read(key(1)), Optional(std::string("contents")));
}

TEST_F(OnDisk, AnEntryUnderAnotherNameIsAMiss) {
  disk_.write(key(1), "contents");
  const fs::path file = folder_.files()[0];
  fs::rename(file, file.parent_path() / (key(2).hex() + ".kernel"));
  EXPECT_EQ(disk_.read(key(2)), std::nullopt);
}

TEST_F(OnDisk, OldEntriesAndLeftoversMakeRoomButOtherFilesStay) {
  const std::string contents(1500, 'x');
  disk_.write(key(1), contents);
  disk_.write(key(2), contents);
  const fs::path shard = folder_.files()[0].parent_path();
  std::ofstream(shard / "notes.txt") << contents;
  std::ofstream(shard / (key(9).hex() + ".kernel.Ab12Cd")) << contents;
  for (const fs::path& file : folder_.files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }
  EXPECT_TRUE(disk_.read(key(1)));
  disk_.write(key(3), contents);

  EXPECT_TRUE(disk_.read(key(1)));
  EXPECT_TRUE(disk_.read(key(3)));
  EXPECT_TRUE(fs::exists(shard / "notes.txt"));
  EXPECT_EQ(folder_.files().size(), 3);
}

TEST_F(OnDisk, AFolderThatCannotBeMadeKeepsNothing) {
  std::ofstream(folder_.path() + "/file") << "in the way";
  for (const std::string& folder : {folder_.path() + "/file/cache", std::string()}) {
    const DiskCache cache(folder, 1 << 30);
    cache.write(key(1), "contents");
    EXPECT_EQ(cache.read(key(1)), std::nullopt);
  }
}

absl::StatusOr<KernelHandle> load_good(const std::string& binary) {
  if (binary != "good") return absl::InternalError("cannot load");
  return std::make_shared<LoadedKernel>();
}

CompileJob good_job(uint64_t number) {
  return {key(number), [] { return "good"; }};
}

TEST_F(OnDisk, ThreadsThatWantOneKernelCompileItOnce) {
  KernelCache cache(disk_, 10);
  constexpr int kThreads = 8;
  std::latch all_started(kThreads);
  const CompileJob job = {key(1), [&] {
                            all_started.wait();
                            return "good";
                          }};
  std::vector<KernelHandle> kernels(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (KernelHandle& kernel : kernels) {
    threads.emplace_back([&] {
      all_started.count_down();
      kernel = *cache.get(job, load_good);
    });
  }
  threads.clear();
  EXPECT_THAT(kernels, ::testing::Each(cache.find(key(1))));
  EXPECT_EQ(cache.compiled(), 1);
}

TEST_F(OnDisk, CompilingOneKernelDoesNotHoldUpAnother) {
  KernelCache cache(disk_, 10);
  const CompileJob outer = {key(1), [&] {
                              std::thread([&] {
                                EXPECT_EQ(cache.find(key(1)), nullptr);
                                EXPECT_TRUE(cache.get(good_job(2), load_good).ok());
                              }).join();
                              return "good";
                            }};
  EXPECT_TRUE(cache.get(outer, load_good).ok());
}

TEST_F(OnDisk, AKernelThatWasForgottenComesFromDisk) {
  KernelCache cache(disk_, 1);
  const std::weak_ptr<const LoadedKernel> first = *cache.get(good_job(1), load_good);
  EXPECT_TRUE(cache.get(good_job(2), load_good).ok());
  EXPECT_TRUE(first.expired());
  EXPECT_TRUE(cache.get(good_job(1), load_good).ok());
  EXPECT_EQ(cache.compiled(), 2);
  EXPECT_EQ(cache.disk_hits(), 1);
}

TEST_F(OnDisk, AnEntryThatDoesNotLoadIsReplaced) {
  disk_.write(key(1), "bad");
  EXPECT_TRUE(KernelCache(disk_, 1).get(good_job(1), load_good).ok());
  EXPECT_THAT(disk_.read(key(1)), Optional(std::string("good")));
}

TEST_F(OnDisk, AFailureToCompileIsNotKept) {
  KernelCache cache(disk_, 10);
  const CompileJob failing = {key(1), [] { return absl::InternalError("no"); }};
  EXPECT_EQ(cache.get(failing, load_good).status(), absl::InternalError("no"));
  EXPECT_TRUE(cache.get(good_job(1), load_good).ok());
}

}  // namespace
}  // namespace braze::runtime
