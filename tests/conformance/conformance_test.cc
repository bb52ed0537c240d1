// Runs each conformance case in-process, on every device and path that can take it.

#include <absl/strings/str_cat.h>

#include "kernels/core/error.h"
#include "kernels/ops/registry.h"
#include "tests/conformance/conformance_case.h"
#include "tests/reference/reference.h"
#include "tests/support/op_testing.h"

namespace deformd {
namespace {

// A test for each file and backend, so that each is counted, filtered and skipped by itself.
struct Trial {
  std::string name;
  absl::StatusOr<ConformanceCase> test;
  Backend backend = {DeviceKind::kCpu};
};

void PrintTo(const Trial& trial, std::ostream* out) { *out << trial.name; }

std::vector<Trial> AllTrials() {
  const auto files = ConformanceFiles();
  if (!files.ok()) return {{"cases", files.status()}};
  std::vector<Trial> trials;
  for (const std::filesystem::path& file : *files) {
    const absl::StatusOr<ConformanceCase> test = ReadConformanceCase(file);
    if (!test.ok() || !FindOperator(test->request.op).ok()) {
      trials.push_back({file.stem(), test});
      continue;
    }
    for (const Backend& backend : BackendsOf(test->request.op)) {
      const std::string name = absl::StrCat(file.stem().string(), "_", BackendName({backend, 0}));
      trials.push_back({name, test, backend});
    }
  }
  return trials;
}

using Conformance = testing::TestWithParam<Trial>;

TEST_P(Conformance, Agrees) {
  const auto& [name, test, backend] = GetParam();
  if (absl::IsNotFound(test.status())) GTEST_SKIP() << test.status().message();
  ASSERT_OK(test);
  if (!FindOperator(test->request.op).ok()) GTEST_SKIP() << test->request.op << " is not offered";
  const absl::StatusOr<Device*> device = TestDevice(backend.device);
  if (!device.ok()) {
    SkipWithoutDevice(device.status());
    return;
  }

  const auto result = RunOn(**device, test->request, {.plan = {backend.path}});
  if (!backend.path.empty() && absl::IsUnimplemented(result.status())) {
    GTEST_SKIP() << "path " << backend.path << " does not take the case";
  }
  EXPECT_OK(test->Check(result)) << Describe(test->request);
}

// The references judge every other test, so they answer to these cases too.
TEST(ConformanceOfTheReference, Agrees) {
  const auto files = ConformanceFiles();
  if (!files.ok()) GTEST_SKIP() << files.status().message();
  for (const std::filesystem::path& file : *files) {
    ASSERT_OK_AND_ASSIGN(const ConformanceCase test, ReadConformanceCase(file));
    if (test.error || test.tolerance == 0) continue;
    ASSERT_OK_AND_ASSIGN(const reference::Outputs outputs, reference::Evaluate(test.request));
    ByName<HostTensor> results;
    for (const auto& [name, output] : outputs) {
      std::vector<double> values(output.spec.elements());
      for (int64_t index = 0; index < std::ssize(values); ++index) values[index] = output.at(index);
      results[name] = HostTensor::FromDoubles(output.spec, values);
    }
    EXPECT_OK(test.Check(results)) << file;
  }
}

INSTANTIATE_TEST_SUITE_P(, Conformance, testing::ValuesIn(AllTrials()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace deformd
