// Seeded random programs match the reference. See tests/support/seeds.h for other seeds.
#include "tests/passes/fuse/random_program.h"

#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "frontend/trace/node.h"
#include "tests/support/device_test.h"
#include "tests/support/seeds.h"

namespace braze::test {
namespace {

class RandomPrograms : public DeviceTest {
 protected:
  static void check_seeds(Vocabulary vocabulary, unsigned count) {
    const std::optional<Seeds> range = requested_seeds();
    const auto [first, last] = range.value_or(Seeds{0, 4 * count});
    unsigned proven = 0;
    for (uint64_t seed = first; seed <= last && (range || proven < count); ++seed) {
      Recipe recipe{.seed = seed, .vocabulary = vocabulary};
      const std::string complaint = check(recipe);
      if (complaint.empty()) ++proven;
      if (is_failure(complaint)) ADD_FAILURE() << "seed " << seed << shrink(recipe, complaint);
    }
    EXPECT_GE(proven, range ? 1 : count);
  }

 private:
  // Some programs compare values that are closer than their errors. They prove nothing, and do not
  // count.
  static bool is_failure(const std::string& complaint) {
    const bool is_vacuous = complaint.starts_with(std::string("\n") + kNothingChecked) &&
                            std::ranges::count(complaint, '\n') == 1;
    return !complaint.empty() && !is_vacuous;
  }

  // What is wrong with the program's results, if anything.
  static std::string check(Recipe& recipe) {
    std::ostringstream complaint;
    try {
      const Tensors outputs = random_program(recipe, device());
      Tensors pending = outputs;
      std::erase_if(pending,
                    [](const Tensor& output) { return frontend::node_of(output).is_stored(); });
      const ValueMatcher matcher =
          recipe.seed % 2 == 0 ? MatchesReference() : MatchesReferenceInPlace();
      matcher.MatchAndExplain(pending, &complaint);
      pending.clear();
      if (!is_failure(complaint.str()) && recipe.vocabulary <= Vocabulary::kViews) {
        Recipe unfused = recipe;
        for (int step = 0; step < kMaxProgramSteps; ++step) unfused.stored.insert(step);
        HasBitsOf(random_program(unfused, device())).MatchAndExplain(outputs, &complaint);
      }
    } catch (const Error& error) {
      complaint << "\n" << error.what();
    }
    return complaint.str();
  }

  // The complaint about the least program that still fails: few outputs, early ones, and as many
  // steps as possible turned into inputs.
  static std::string shrink(Recipe recipe, std::string complaint) {
    const auto adopt_if_failing = [&](Recipe smaller) {
      const std::string found = check(smaller);
      if (!is_failure(found)) return false;
      recipe = smaller;
      complaint = found;
      return true;
    };
    const int last = *std::ranges::max_element(recipe.outputs);
    for (int step = 1; step <= last; ++step) {
      if (adopt_if_failing({recipe.seed, recipe.vocabulary, {}, {step}})) break;
    }
    for (size_t i = recipe.outputs.size(); i-- > 0 && recipe.outputs.size() > 1;) {
      Recipe smaller = recipe;
      smaller.outputs.erase(smaller.outputs.begin() + static_cast<int>(i));
      adopt_if_failing(smaller);
    }
    for (int step = 1; step < *std::ranges::max_element(recipe.outputs); ++step) {
      Recipe smaller = recipe;
      smaller.stored.insert(step);
      adopt_if_failing(smaller);
    }
    return complaint;
  }
};
BRAZE_ON_EVERY_DEVICE(RandomPrograms);

TEST_P(RandomPrograms, OfElementwiseOperations) { check_seeds(Vocabulary::kElementwise, 10); }

TEST_P(RandomPrograms, OfViews) { check_seeds(Vocabulary::kViews, 20); }

TEST_P(RandomPrograms, OfReductions) { check_seeds(Vocabulary::kReductions, 25); }

TEST_P(RandomPrograms, OfEverything) { check_seeds(Vocabulary::kEverything, 40); }

}  // namespace
}  // namespace braze::test
