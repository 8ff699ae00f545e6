// Lines that are known only at run time.
#include "tests/support/errors.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(Locations);

TEST(Location, IsStillASourceLocation) {
  constexpr Location kHere = Location::current();
  static_assert(kHere.line() == __LINE__ - 1);
  const std::source_location plain = kHere;
  EXPECT_STREQ(plain.file_name(), __FILE__);
  EXPECT_EQ(Location(plain).column(), kHere.column());
  EXPECT_EQ(Location().line(), 0);
  EXPECT_EQ(Location("model.py", -1).line(), 0);
}

TEST_P(Locations, MadeAtRunTimeAppearInErrorsReportsAndSavedPrograms) {
  const auto at = [](int line) { return Location(std::string("model") + ".py", line); };
  const Tensor x = input({3});
  EXPECT_EQ(error_of([&] { return matmul(Input(x, at(7)), input({4})); }).substr(0, 20),
            "model.py:7: matmul: ");
  const auto f = [&](const Tensors& in) {
    return Tensors{take(Input(in[0], at(41)), in[0].astype(DType::i32) + 9)};
  };
  EXPECT_THAT(explain(f({x})).text(), ::testing::HasSubstr("model.py:41"));

  // A loaded program keeps its lines inside another.
  const Program loaded = Program::deserialize(compile(f, {x}).serialize());
  const Program outer = compile([&](const Tensors& in) { return loaded(in[0] * 1); }, {x});
  EXPECT_EQ(error_of([&] { return outer(x)[0].to_vector<float>(); }),
            "model.py:41: take: an index is out of range");
}

}  // namespace
}  // namespace braze::test
