// Parts of checkpoints, checkpoints in shards, and files that are mistaken for checkpoints.
#include "tests/frontend/files/file_test.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;

std::string byte_array(char value) { return npy(header("'|u1'", "()"), std::string(1, value)); }

class Checkpoints : public FileTest {
 protected:
  [[nodiscard]] fs::path index(const std::string& weight_map) const {
    return file(R"({"metadata": {"total_size": 12}, "weight_map": {)" + weight_map + "}}",
                "model.safetensors.index.json");
  }
  void save_shards() const {
    save_all(path("1.safetensors"),
             {{"a", tensor({1})}, {"b", tensor({2})}, {"unlisted", tensor({0})}});
    save_all(path("2.safetensors"), {{"c", tensor({3})}});
  }

  static constexpr const char* kWeights =
      R"("c": "2.safetensors", "a": "1.safetensors", "b": "./1.safetensors")";
};
BRAZE_ON_EVERY_DEVICE(Checkpoints);

TEST_P(Checkpoints, TensorsThatAreNotReadMayHaveAnyType) {
  const fs::path mixed = file(safetensors(R"({"__metadata__": {"format": "pt"},
      "scale": {"dtype": "F8_E8M0", "shape": [2], "data_offsets": [0, 2]},
      "b": {"dtype": "U8", "shape": [1], "data_offsets": [2, 3]},
      "packed": {"dtype": "F4", "shape": [4], "data_offsets": [3, 5]},
      "a": {"dtype": "I16", "shape": [], "data_offsets": [5, 7]}})",
                                          "..\7..\0\1"s));
  EXPECT_THAT(names_in(mixed), ElementsAre("a", "b", "packed", "scale"));
  const NamedTensors some = load_some(mixed, {"b", "a", "b"}, device());
  EXPECT_THAT(some, ElementsAre(Key("a"), Key("b")));
  EXPECT_EQ(some.at("a").item<int>(), 256);
  EXPECT_EQ(some.at("b").item<int>(), 7);
  EXPECT_THAT(load_some(mixed, {}, device()), IsEmpty());
  EXPECT_REFUSED(load_some(mixed, {"packed"}, device()), "\"F4\", which is not supported");
  EXPECT_REFUSED(load_all(mixed, device()), "load_some can read the other tensors");
}

TEST_P(Checkpoints, EntriesThatAreNotReadMayHoldAnything) {
  const fs::path mixed = file(zip_of({{"w.npy", byte_array(7)},
                                      {"objects.npy", npy(header("'|O'", "(1,)"), "")},
                                      {"folder/", ""},
                                      {"notes.txt", "text"}}));
  EXPECT_THAT(names_in(mixed), ElementsAre("notes.txt", "objects", "w"));
  EXPECT_EQ(load_some(mixed, {"w"}, device()).at("w").item<int>(), 7);
  EXPECT_REFUSED(load_some(mixed, {"objects"}, device()), "objects.npy: the dtype is '|O'");
}

TEST_P(Checkpoints, OnlyTheWantedTensorsTakeMemory) {
  for (const char* name : {"big.npz", "big.safetensors"}) {
    save_all(path(name), {{"big", input({100'000})}, {"small", input({1000})}});
    reset_peak_bytes(device());
    const int64_t before = stats(device()).bytes_in_use;
    EXPECT_EQ(names_in(path(name)).size(), 2);
    EXPECT_EQ(load_some(path(name), {"small"}, device()).size(), 1);
    EXPECT_LT(stats(device()).peak_bytes - before, 5000);
  }
}

TEST_P(Checkpoints, AMissingNameIsRefusedWithThoseThatExist) {
  save_all(path("w.npz"), {{"a", tensor({1})}});
  save_all(path("w.safetensors"), {{"a", tensor({1})}});
  for (const fs::path& one :
       {path("w.npz"), path("w.safetensors"), index(R"("a": "w.safetensors")")}) {
    EXPECT_REFUSED(
        load_some(one, {"a", "b"}, device()),
        "load_some: " + one.string() + R"(: there is no tensor "b"; the file holds "a")");
    EXPECT_REFUSED(load_some(one, {"1", "2", "3", "4", "5", "6", "7"}, device()),
                   "\"5\" and 2 more");
  }
  EXPECT_REFUSED(names_in(file(byte_array(1))), "which load reads");
  EXPECT_REFUSED(
      names_in(file(safetensors(R"({"w":{"dtype":"F4","shape":[4],"data_offsets":[0,2]}})", "."))),
      "cut short");
}

TEST_P(Checkpoints, AnNpzNameMeansWhatItDoesInNumPy) {
  const ZipEntry bare = {"a", byte_array(1)};
  const ZipEntry suffixed = {"a.npy", byte_array(2)};
  for (const std::string& archive : {zip_of({bare, suffixed}), zip_of({suffixed, bare})}) {
    EXPECT_THAT(names_in(file(archive)), ElementsAre("a"));
    EXPECT_EQ(all_loaded(archive).at("a").item<int>(), 1);
    const NamedTensors both = load_some(file(archive), {"a", "a.npy"}, device());
    EXPECT_EQ(both.at("a").item<int>(), 1);
    EXPECT_EQ(both.at("a.npy").item<int>(), 2);
  }
  EXPECT_EQ(load_some(file(zip_of({suffixed})), {"a", "a.npy"}, device()).size(), 2);
  EXPECT_EQ(all_loaded(zip_of({suffixed, {"a.npy", byte_array(3)}})).at("a").item<int>(), 3);
}

TEST_P(Checkpoints, ANameThatEndsInNpyComesBack) {
  save_all(path("w.npz"), {{"a", tensor({1})}, {"a.npy", tensor({2})}});
  EXPECT_EQ(load_all(path("w.npz"), device()).at("a").item<int>(), 1);
  EXPECT_EQ(load_some(path("w.npz"), {"a.npy"}, device()).at("a.npy").item<int>(), 2);
}

TEST_P(Checkpoints, AnIndexLoadsItsShards) {
  save_shards();
  EXPECT_THAT(names_in(index(kWeights)), ElementsAre("a", "b", "c"));
  const NamedTensors all = load_all(index(kWeights), device());
  ASSERT_THAT(all, ElementsAre(Key("a"), Key("b"), Key("c")));
  EXPECT_EQ(all.at("b").item<int>(), 2);
  EXPECT_EQ(all.at("c").item<int>(), 3);
  EXPECT_EQ(all_loaded("\xEF\xBB\xBF\r\n{\r\n\"weight_map\": {"s + kWeights + "}}\r\n").size(), 3);
  EXPECT_THAT(load_all(index(""), device()), IsEmpty());
}

TEST_P(Checkpoints, OnlyTheShardsThatAreNeededHaveToExist) {
  save_shards();
  fs::remove(path("2.safetensors"));
  EXPECT_EQ(names_in(index(kWeights)).size(), 3);
  EXPECT_THAT(load_some(index(kWeights), {"b"}, device()), ElementsAre(Key("b")));
  EXPECT_REFUSED(load_all(index(kWeights), device()), "the shard \"2.safetensors\" is missing");
  fs::create_symlink("gone", path("2.safetensors"));
  EXPECT_REFUSED(load_all(index(kWeights), device()), "is a link to a missing file");
}

TEST_P(Checkpoints, TheLinksOfTheHuggingFaceCacheLoad) {
  save_shards();
  fs::create_directories(path("blobs"));
  fs::create_directories(path("snapshots/main"));
  for (const fs::path& one : {index(kWeights), path("1.safetensors"), path("2.safetensors")}) {
    const std::string blob = "blobs/hash" + one.stem().string();
    fs::rename(one, path(blob));
    fs::create_symlink("../../" + blob, path("snapshots/main") / one.filename());
  }
  EXPECT_EQ(load_all(path("snapshots/main/model.safetensors.index.json"), device()).size(), 3);
}

TEST_P(Checkpoints, AnIndexNamesNoFileOutsideItsFolder) {
  save_shards();
  fs::create_directories(path("model/sub"));
  fs::copy(path("1.safetensors"), path("model/sub"));
  fs::create_directory_symlink("..", path("model/up"));
  const auto naming = [&](const std::string& shard) {
    return file(R"({"weight_map": {"a": ")" + shard + "\"}}", "model/index.json");
  };
  EXPECT_EQ(load_all(naming("sub/1.safetensors"), device()).size(), 1);
  for (const std::string& shard :
       {path("1.safetensors").string(), "../1.safetensors"s, "sub/../../1.safetensors"s,
        R"(\u002e\u002e\/1.safetensors)"s, R"(sub/1.safetensors\u0000)"s, ".."s, "sub/"s, ""s}) {
    EXPECT_REFUSED(load_all(naming(shard), device()), "not a file in the index's folder") << shard;
    EXPECT_REFUSED(names_in(naming(shard)), "not a file in the index's folder") << shard;
  }
  EXPECT_REFUSED(load_all(naming("up/1.safetensors"), device()),
                 "\"up\" is a link to another folder");
}

TEST_P(Checkpoints, AFaultyIndexIsRefusedWithTheCause) {
  save_shards();
  EXPECT_REFUSED(load_all(index(R"("c": "1.safetensors")"), device()),
                 R"(puts "c" in the shard "1.safetensors", which has no such tensor)");
  EXPECT_REFUSED(load_all(index(R"("a": "model.safetensors.index.json")"), device()),
                 "is not a .safetensors file");
  EXPECT_REFUSED(names_in(index(R"("a": 1)")), "the shard of \"a\" is not a file's name");
  EXPECT_REFUSED(all_loaded(R"({"hidden_size": 8})"), "no \"weight_map\" object");
  EXPECT_REFUSED(all_loaded("{\n\"weight_map\": {,"), "not valid JSON: parse error at line 2");
  EXPECT_REFUSED(all_loaded("{\"a\":" + std::string(100'000, '[')), "the index is nested");
  EXPECT_REFUSED(all_loaded("// a comment\n{}"), "which is JSON that starts with");
  EXPECT_REFUSED(all_loaded("\xFF\xFE{\0}\0"s), "save it as UTF-8");
  fs::resize_file(file("{" + std::string(1000, ' ')), 100'000'001);
  EXPECT_REFUSED(names_in(path("data")), "the index is above the limit of 100 MB");
}

TEST_P(Checkpoints, EveryLoaderNamesAFileOfAnotherKind) {
  const std::string torch_magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
  const std::vector<std::array<std::string, 3>> cases = {
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer",
       "git lfs pull"},
      {zip_of({{"model/data.pkl", "\x80\2}."}, {"model/version", "3\n"}}), "PyTorch file",
       "save_file"},
      {"\x80\2" + torch_magic, "PyTorch file", "save_file"},
      {"\x80\4\x95" + little_endian(13, 8) + torch_magic, "PyTorch file", "save_file"},
      {"\x80\4\x95" + little_endian(2, 8) + "}.", "Python pickle", "numpy.savez"},
      {"GGUF" + little_endian(3, 4) + little_endian('{', 8), "GGUF file", ".safetensors"}};
  for (const auto& [bytes, kind, advice] : cases) {
    const fs::path other = file(bytes);
    const std::string text = "data: this is a " + kind;
    EXPECT_REFUSED(load(other, device()), text);
    EXPECT_REFUSED(load_all(other, device()), text);
    EXPECT_REFUSED(load_some(other, {"w"}, device()), text);
    EXPECT_REFUSED(names_in(other), text);
    EXPECT_REFUSED(Program::load(other), text);
    EXPECT_REFUSED(load_all(index(R"("w": "data")"), device()), text);
    EXPECT_REFUSED(load_all(other, device()), advice);
  }
  EXPECT_REFUSED(Program::load(file(byte_array(1))), "this is not a saved program");
}

TEST_P(Checkpoints, AHeaderWhoseLengthLooksLikeAMagicLoads) {
  for (const size_t length : {0x7b, 0x0280, 0x4b50, 0xfeff, 0xfffe}) {
    EXPECT_THAT(all_loaded(safetensors("{}" + std::string(length - 2, ' '), "")), IsEmpty());
  }
  EXPECT_EQ(all_loaded(zip_of({{"x/data.pkl", byte_array(1)}, {"y.npy", byte_array(2)}})).size(),
            2);
}

}  // namespace
}  // namespace braze::test
