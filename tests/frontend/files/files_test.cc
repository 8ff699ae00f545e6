#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <iterator>

#include "tests/frontend/files/file_test.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;
using namespace dtypes;
using namespace std::string_literals;

std::string contents(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

class Files : public FileTest {};
BRAZE_ON_EVERY_DEVICE(Files);

TEST_P(Files, EveryDTypeAndShapeComesBack) {
  NamedTensors tensors = {{"0-d", input({})}, {"empty/é \"x\"", input({2, 0})}, {"", input({1})}};
  for (const DType dtype : dtypes_where([](ir::DType type) { return !ir::is_float8(type); }))
    tensors[testing::PrintToString(dtype)] = input({3, 5}, dtype);
  for (const char* name : {"all.npz", "ALL.NPZ", "all.SafeTensors"}) {
    save_all(path(name), tensors);
    fs::rename(path(name), path("no extension"));
    const NamedTensors back = load_all(path("no extension"), device());
    ASSERT_EQ(back.size(), tensors.size());
    for (const auto& [key, tensor] : tensors) EXPECT_THAT(back.at(key), HasBitsOf(tensor)) << key;
    save_all(path(name), {});
    EXPECT_TRUE(load_all(path(name), device()).empty());
  }
  for (const auto& [key, tensor] : tensors) {
    save(path("one"), tensor);
    EXPECT_THAT(load(path("one"), device()), HasBitsOf(tensor)) << key;
  }
}

TEST_P(Files, OnlySafetensorsHolds8BitFloats) {
  const NamedTensors read = all_loaded(safetensors(
      R"({"a":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},
          "b":{"dtype":"F8_E5M2","shape":[2],"data_offsets":[2,4]}})",
      "\x38\xfe\x3c\xfb"));
  EXPECT_EQ(read.at("a").dtype(), DType::f8e4m3);
  EXPECT_EQ(read.at("a").to_vector<float>(), std::vector<float>({1, -448}));
  EXPECT_EQ(read.at("b").dtype(), DType::f8e5m2);
  EXPECT_EQ(read.at("b").to_vector<float>(), std::vector<float>({1, -57344}));
  save_all(path("both.safetensors"), read);
  for (const auto& [key, tensor] : load_all(path("both.safetensors"), device()))
    EXPECT_THAT(tensor, HasBitsOf(read.at(key)));

  EXPECT_REFUSED(save(path("a.npy"), read.at("a")), "no type for f8e4m3; save it as .safetensors");
  EXPECT_REFUSED(save_all(path("both.npz"), read), "no type for f8e4m3");
  EXPECT_FALSE(fs::exists(path("a.npy")) || fs::exists(path("both.npz")));
  for (const char* code : {"'<V1'", "'<f1'"})
    EXPECT_REFUSED(loaded(npy(header(code, "(1,)"), "\x38")), "does not name one 8-bit float");
  EXPECT_REFUSED(loaded(npy(header("'|'", "(1,)"), "\x38")), "are not supported");
}

TEST_P(Files, AnNpyFileHasNumPysBytes) {
  save(path("x.npy"), tensor<int16_t>({1, -2}));
  std::string text = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }";
  text.resize(117, ' ');
  EXPECT_EQ(contents(path("x.npy")), npy(text + "\n", "\1\0\xfe\xff"s));
}

TEST_P(Files, EveryFormOfNpyLoads) {
  for (const int version : {1, 2, 3}) {
    const Tensor x =
        loaded(npy(header("'>i2'", "(2, 3)", true), "\0\1\0\2\0\3\0\4\0\5\1\0"s, version));
    EXPECT_THAT(x, HasBitsOf(tensor<int16_t>({1, 3, 5, 2, 4, 256}, {2, 3})));
  }
  EXPECT_THAT(loaded(npy(R"({"shape":(3L,),"fortran_order":False,"descr":"|b1"})", "\0\2\1"s)),
              HasBitsOf(tensor({false, true, true})));
  EXPECT_EQ(loaded(npy(header("'>f2'", "()"), "\x3e\0"s)).item<float>(), 1.5);
  EXPECT_EQ(loaded(npy(header("'|V2'", "(1,)"), "\xc0\x3f")).item<float>(), 1.5);
}

TEST_P(Files, ADeflatedZip64ArchiveLoads) {
  const std::string entry = npy(header("'|u1'", "(2,)"), "\7\x9");
  EXPECT_THAT(all_loaded(zip64("w.npy", entry, entry.size())).at("w"),
              HasBitsOf(tensor<uint8_t>({7, 9})));
  EXPECT_TRUE(all_loaded(zip64("__MACOSX/._w.npy", "fork", 4)).empty());
  EXPECT_REFUSED(all_loaded(zip64("w.npy", entry, uint64_t{1} << 40)),
                 "data: w.npy: the entry's size");
  std::string damaged = zip64("w.npy", entry, entry.size());
  damaged[damaged.find("\7\x9")] = 8;
  EXPECT_REFUSED(all_loaded(damaged), "data: w.npy: CRC error");
}

TEST_P(Files, WhatCannotBeLoadedIsRefusedWithItsNameAndTheCause) {
  EXPECT_REFUSED(load(path("missing"), device()), "missing: No such file");
  EXPECT_REFUSED(load(path(""), device()), "not a regular file");
  EXPECT_REFUSED(loaded("x,y\n1,2\n"), "data: not a .npy file");
  EXPECT_REFUSED(loaded(npy(header("'|O'", "(1,)"), "")), "data: the dtype is '|O', and object");
  EXPECT_REFUSED(loaded(npy(header("'<c32'", "(1,)"), "")), "such arrays are not supported");
  EXPECT_REFUSED(loaded(npy(header("[('a', '<i4')]", "(1,)"), "")), "data: record");
  EXPECT_REFUSED(loaded(npy(header("'<f4'", "(1,)"), "1234", 4)), "version 4.0");
  EXPECT_REFUSED(loaded(npy(header("'<f4'", "(-1,)"), "")), "negative");
  EXPECT_REFUSED(loaded(npy(header("'<f8'", "(4294967296, 4294967296)"), "")), "2^48");
  EXPECT_REFUSED(loaded(npy(header("'<f8'", "(99999999999999999999,)"), "")), "overflows");
  EXPECT_REFUSED(loaded(npy(header("'<f8'", "(1000000000000,)"), "")),
                 "data: the file is cut short");
  EXPECT_REFUSED(all_loaded(npy(header("'<f4'", "()"), "1234")), "which load reads");

  const auto one = [](const std::string& dtype, const std::string& shape, const std::string& span) {
    return safetensors(R"({"w":{"dtype":")" + dtype + R"(","shape":)" + shape +
                           R"(,"data_offsets":)" + span + "}}",
                       "1234");
  };
  EXPECT_EQ(all_loaded(one("U8", "[4]", "[0,4]")).size(), 1);
  EXPECT_REFUSED(all_loaded(one("F8_E8M0", "[4]", "[0,4]")), "\"F8_E8M0\", which is not supported");
  EXPECT_REFUSED(all_loaded(one("U8", "[5]", "[0,4]")), "do not match its type");
  EXPECT_REFUSED(all_loaded(one("U8", "[3]", "[1,4]")), "follows a gap");
  EXPECT_REFUSED(all_loaded(one("U8", "[-4]", "[0,4]")), "no valid \"shape\"");
  EXPECT_REFUSED(all_loaded(one("U8", "[1099511627776]", "[0,1099511627776]")), "cut short");
  EXPECT_REFUSED(all_loaded(safetensors("{\"w\":" + std::string(100'000, '['), "")), "nested");
  EXPECT_EQ(
      all_loaded(safetensors(R"({"__metadata__":{"a":"\")" + std::string(99, '[') + "\"}}", ""))
          .size(),
      0);
}

TEST_P(Files, AFileThatIsCutAnywhereIsRefused) {
  const Tensor x = input({3});
  save(path("whole.npy"), x);
  save_all(path("whole.npz"), {{"x", x}});
  save_all(path("whole.safetensors"), {{"x", x}});
  for (const std::string name : {"whole.npy", "whole.npz", "whole.safetensors"}) {
    const std::string whole = contents(path(name));
    for (size_t length = 0; length < whole.size(); ++length) {
      const std::string cut = whole.substr(0, length);
      EXPECT_REFUSED(name == "whole.npy" ? loaded(cut).size() : std::ssize(all_loaded(cut)),
                     "data: ");
    }
  }
}

TEST_P(Files, SavingOverALoadedFileKeepsItsLinkAndPermissions) {
  save(path("w.npy"), tensor<float>({1, 2}));
  fs::permissions(path("w.npy"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path("w.npy"), path("link"));
  save(path("link"), load(path("w.npy"), device()) + 1);
  EXPECT_THAT(load(path("w.npy"), device()), HasValues<float>({2, 3}));
  EXPECT_EQ(fs::status(path("w.npy")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(file_count(), 2);
}

TEST_P(Files, AFailedSaveLeavesTheOldFileAndNothingElse) {
  const Tensor x = input({10'000});
  const Tensor faulty = take(x, tensor({10'000})).eval();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full_disk{1000, usual.rlim_max};
  const auto usual_handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const std::string name : {"old.npy", "old.npz", "old.safetensors"}) {
    const fs::path old = file("precious", name);
    const auto write = [&](const Tensor& value) {
      return name == "old.npy" ? save(old, value) : save_all(old, {{"x", value}});
    };
    EXPECT_REFUSED(write(faulty), "out of range");
    setrlimit(RLIMIT_FSIZE, &full_disk);
    const std::string message = error_of([&] { write(x); });
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(message, testing::ContainsRegex(name + ": .*File too large"));
    EXPECT_EQ(contents(old), "precious");
  }
  std::signal(SIGXFSZ, usual_handler);
  EXPECT_EQ(file_count(), 3);
  EXPECT_REFUSED(save_all(path("x.bin"), {}), "must end in .npz or .safetensors");
  EXPECT_REFUSED(save(path("no/folder.npy"), x), "folder.npy: No such file");
}

TEST_P(Files, LoadingTakesOneBuffer) {
  save_all(path("big.npz"), {{"x", input({100'000})}});
  reset_peak_bytes(device());
  const int64_t before = stats(device()).bytes_in_use;
  load_all(path("big.npz"), device()).at("x").eval();
  EXPECT_EQ(stats(device()).peak_bytes - before, 400'000);
}

}  // namespace
}  // namespace braze::test
