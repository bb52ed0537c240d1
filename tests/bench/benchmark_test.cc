#include "tests/bench/benchmark.h"

#include <nlohmann/json.hpp>

#include "tests/bench/report.h"
#include "tests/support/op_testing.h"

namespace deformd::bench {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Case SmallCase(int kernel, const WorkloadOptions& options) {
  const json row = {{"input", {1, 8, 6, 7}}, {"out_channels", 8}, {"kernel", kernel}};
  return {{"small", "deform_conv2d", std::make_shared<json>(row)}, options};
}

class BenchmarkTest : public OpTest {
 protected:
  std::vector<Measurement> MeasureAll(const std::vector<Case>& cases, const Settings& settings) {
    std::vector<Measurement> all;
    Measure(device(), cases, settings, [&](const Measurement& each) { all.push_back(each); });
    return all;
  }
};

TEST_P(BenchmarkTest, TimesAndChecksACase) {
  for (int repeats : {0, 2}) {
    const json list = json::parse(
        ToJson(MeasureAll({SmallCase(3, {DType::kFloat16, true})}, {.repeats = repeats})));
    ASSERT_EQ(list.size(), 1);
    const json& result = list[0];
    EXPECT_EQ(result["name"], "small");
    EXPECT_EQ(result["direction"], "forward");
    EXPECT_EQ(result["dtype"], "float16");
    EXPECT_EQ(result["layout"], "nhwc");
    EXPECT_GT(result["microseconds"].get<double>(), 0);
    // Rounding to float16 leaves some error, so 0 would mean that nothing was compared.
    EXPECT_THAT(result["error"].get<double>(), testing::AllOf(testing::Gt(0), testing::Lt(2e-3)));
  }
}

TEST_P(BenchmarkTest, CarriesOnPastFailedAndSkippedRuns) {
  const std::vector<Measurement> all =
      MeasureAll({SmallCase(0, {}), SmallCase(1, {})}, {.paths = {"scenic", "auto"}, .repeats = 1});
  ASSERT_EQ(all.size(), 4);
  EXPECT_THAT(TableLine(all[1]), testing::AllOf(HasSubstr("FAILED"), HasSubstr("'kernel'")));
  EXPECT_THAT(TableLine(all[2]), testing::AllOf(HasSubstr("skipped"), HasSubstr("'scenic'")));
  EXPECT_OK(all[3].error);

  const json list = json::parse(ToJson(all));
  ASSERT_EQ(list.size(), 3);
  EXPECT_TRUE(list[1].contains("failure") && list[1]["error"].is_null());
  EXPECT_EQ(list[2]["dtype"], "float32");
}

INSTANTIATE_TEST_SUITE_P(, BenchmarkTest,
                         testing::Values(Backend{DeviceKind::kCpu}, Backend{DeviceKind::kCuda}),
                         BackendName);

}  // namespace
}  // namespace deformd::bench
