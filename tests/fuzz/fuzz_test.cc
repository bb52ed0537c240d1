// Each fuzz target on seeded mutations of its seeds, in the ordinary build.

#include <random>

#include <absl/log/globals.h>
#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"

namespace deformd::fuzz {
namespace {

constexpr int kInputs = 2000;

std::string Mutate(std::string input, std::mt19937& random) {
  for (int edits = 1 + random() % 3; edits > 0; --edits) {
    const size_t place = random() % (input.size() + 1);
    const int kind = random() % 4;
    if (kind == 0) input.erase(place, 1 + random() % 4);
    if (kind == 1) input.replace(place, 1, 1, static_cast<char>(random()));
    for (int added = kind < 2 ? 0 : random() % 8; added > 0; --added) {
      input.insert(kind == 2 ? place : input.size(), 1, static_cast<char>(random()));
    }
  }
  return input;
}

class Fuzz : public testing::TestWithParam<Target> {};

TEST_P(Fuzz, SurvivesMutationsOfItsSeeds) {
  // protobuf logs each string that is not UTF-8.
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  const std::vector<std::string> seeds = GetParam().seeds();
  static int repetition = 0;  // So that --gtest_repeat tries new inputs.
  std::seed_seq seed{++repetition};
  std::mt19937 random(seed);
  int accepted = 0;
  for (int index = 0; index < kInputs; ++index) {
    accepted += GetParam().run(Mutate(seeds[index % seeds.size()], random));
  }
  // Both sides of the product's checks are reached.
  EXPECT_GT(accepted, kInputs / 200);
  EXPECT_LT(accepted, kInputs);
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::ValuesIn(Targets()),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace deformd::fuzz
