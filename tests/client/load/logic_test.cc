// The parts of deformd-load that need no clock and no server.

#include <cmath>

#include "client/load/checker.h"
#include "client/load/plot.h"
#include "client/load/report.h"
#include "tests/support/status_matchers.h"

namespace deformd::load {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Arrivals, ConstantOnesAreEvenAndCounted) {
  Arrivals arrivals({.rate = 1000}, 10, 1);
  for (int taken = 0; taken < 10'000; ++taken, arrivals.Advance()) {
    ASSERT_EQ(arrivals.next(), taken / 1000.0);
    ASSERT_EQ(arrivals.remaining(), 10'000 - taken);
  }
  EXPECT_TRUE(arrivals.done());
  EXPECT_EQ(arrivals.remaining(), 0);
}

TEST(Arrivals, PoissonGapsAreExponential) {
  Histogram gaps;
  for (Arrivals arrivals({.rate = 1000, .poisson = true}, 100, 1); !arrivals.done();) {
    const double last = arrivals.next();
    arrivals.Advance();
    gaps.Add(1000 * (arrivals.next() - last));
  }
  EXPECT_NEAR(gaps.count(), 100'000, 1500);
  EXPECT_NEAR(gaps.Quantile(0.5), std::log(2), 0.02);
  EXPECT_NEAR(gaps.Quantile(0.99), std::log(100), 0.15);
}

// The highest rate that passed, or 0, against a server that takes up to `capacity`.
double Search(double first, double capacity) {
  double best = 0;
  int tries = 0;
  for (RateSearch search(first, 1); search.next() && tries < 100; ++tries) {
    const double rate = *search.next();
    if (rate <= capacity) best = std::max(best, rate);
    search.Record(rate <= capacity);
  }
  EXPECT_LE(tries, 22);
  return best;
}

TEST(RateSearch, FindsTheCapacityFromEitherSide) {
  for (const double first : {0.0, 700.0, 777.0, 1e6}) {
    EXPECT_LE(Search(first, 777), 777);
    EXPECT_GE(Search(first, 777), 777 / RateSearch::kPrecision);
  }
}

TEST(RateSearch, EndsWhenNothingOrEverythingPasses) {
  EXPECT_EQ(Search(100, 0.5), 0);
  EXPECT_EQ(Search(100, 1e30), kMaxRate);
}

TEST(Histogram, QuantilesAreNeverLowAndBarelyHigh) {
  Histogram histogram;
  EXPECT_TRUE(std::isnan(histogram.Quantile(0.5)));
  for (int time = 1; time <= 1000; ++time) histogram.Add(time);
  for (const int rank : {1, 500, 990, 999}) {
    EXPECT_GE(histogram.Quantile(rank / 1000.0), rank);
    EXPECT_LE(histogram.Quantile(rank / 1000.0), rank * 1.005);
  }
  EXPECT_EQ(histogram.Quantile(1), 1000);
  EXPECT_EQ(histogram.mean(), 500.5);
}

TEST(Tally, AveragesBatchSizeOverLaunchesAndPhasesOverRequests) {
  Tally tally;
  for (const int size : {1, 3, 3, 3}) tally.Add({.phases = {2.0 * size}, .batch_size = size});
  EXPECT_DOUBLE_EQ(tally.mean_batch_size(), 2);
  EXPECT_EQ(tally.mean_phases()[0], 5);
}

// A second at `rate`, in which every request took `latency`.
Step StepAt(int rate, double latency) {
  Step step;
  step.pace.rate = rate;
  step.planned_seconds = step.elapsed_seconds = 1;
  for (int request = 0; request < rate; ++request) step.all.Add({.latency = latency});
  step.by_server = step.by_workload = {step.all, step.all};
  return step;
}

Results ResultsOf(std::vector<Step> steps, const std::string& name = "name") {
  Results results;
  results.servers = results.workloads = {{name, name}, {name, name}};
  results.steps = std::move(steps);
  return results;
}

TEST(Step, IsSustainedOnlyIfAllWasAnsweredInTime) {
  EXPECT_TRUE(StepAt(100, 10).Sustains(10));
  EXPECT_FALSE(StepAt(100, 10).Sustains(9.9));
  EXPECT_FALSE(StepAt(0, 10).Sustains(10));
  std::vector<Step> spoilt(4, StepAt(100, 10));
  spoilt[0].all.failed = 1;
  spoilt[1].unsent = 1;
  spoilt[2].checks.wrong.Add("");
  spoilt[3].elapsed_seconds = 1.1;
  for (const Step& step : spoilt) EXPECT_FALSE(step.Sustains(1000));
}

TEST(Step, BlamesTheToolForItsCpuOrForLatenessThatMatters) {
  Step step = StepAt(100, 100);
  step.send_lag.Add(5);
  EXPECT_EQ(step.ToolBottleneck(), std::nullopt);
  step.send_lag.Add(50);
  EXPECT_THAT(TextReport(ResultsOf({step})), HasSubstr("bottleneck: it sent 1% of requests at"));
  step.cpu_share = 0.9;
  EXPECT_EQ(step.ToolBottleneck(), "it used 90% of its CPU cores");
}

TEST(Results, TheHeadlineIsTheBestStepThatCounts) {
  Results results = ResultsOf({StepAt(400, 50), StepAt(200, 5), StepAt(100, 4)});
  EXPECT_EQ(results.Headline().pace.rate, 400);
  results.p99_limit = 10;
  EXPECT_THAT(JsonReport(results), HasSubstr(R"("highest_rate": 200.0)"));
  EXPECT_EQ(results.Failure(), std::nullopt);
  results.p99_limit = 1;
  EXPECT_THAT(JsonReport(results), HasSubstr(R"("highest_rate": null)"));
  EXPECT_EQ(results.Failure(), "no rate was sustained within the p99 limit");
}

TEST(Results, OverloadIsNoFailureButFaultsAndWrongWarmUpsAre) {
  Results results = ResultsOf({StepAt(100, 1)});
  results.steps[0].all.failed = 5;
  EXPECT_EQ(results.Failure(), std::nullopt);
  results.steps[0].faults.Add("gone");
  EXPECT_EQ(results.Failure(), "requests failed; the first: gone");
  results.warm_up_checks = {2, {1, "bad"}};
  EXPECT_EQ(results.Failure(), "wrong results in 1 of 2 checked replies; the first: bad");
}

TEST(Reports, KeepOtherPeoplesTextAsText) {
  const std::string text = "<script>\"&\033[2J\xff";
  Results results = ResultsOf({StepAt(100, 1)}, text);
  results.steps[0].errors["INTERNAL"].Add(text);
  results.steps[0].faults.Add(text);
  const std::string html = HtmlReport(results, text);
  EXPECT_THAT(html, Not(HasSubstr("<script")));
  EXPECT_THAT(html, HasSubstr("&lt;script&gt;&quot;&amp;"));
  EXPECT_THAT(TextReport(results), Not(HasSubstr("\033")));
  EXPECT_THAT(JsonReport(results), HasSubstr("<script>\\\"&\\u001b[2J\uFFFD"));
}

TEST(Reports, InventNoFiguresForAStepWithoutReplies) {
  const Results results = ResultsOf({StepAt(0, 1)});
  EXPECT_EQ(results.Failure(), "no request succeeded");
  EXPECT_THAT(JsonReport(results), HasSubstr(R"("p99_ms": null)"));
  EXPECT_THAT(HtmlReport(results, "") + TextReport(results), Not(HasSubstr("nan")));
}

std::string Labels(const std::vector<Tick>& ticks) {
  std::string labels;
  for (const Tick& tick : ticks) labels += tick.label + " ";
  return labels;
}

TEST(Plot, TicksAreRoundAndEncloseTheData) {
  EXPECT_EQ(Labels(LinearTicks(730)), "0 200 400 600 800 ");
  EXPECT_EQ(Labels(LinearTicks(0.3)), "0 0.05 0.1 0.15 0.2 0.25 0.3 ");
  EXPECT_EQ(Labels(LogTicks(0.3, 7)), "0.2 0.5 1 2 5 10 ");
  EXPECT_EQ(Labels(LogTicks(1, 1)), "1 2 ");
  EXPECT_EQ(Labels(LogTicks(0.5, 900)), "0.1 1 10 100 1000 ");
}

// Compares 2,000 ones with the same but for `changed` of them, which are `value`.
absl::Status Compare(const std::string& name, DType dtype, double value, int changed = 2000,
                     const std::string& precision = "full") {
  std::vector<double> values(2000, 1);
  Variant variant;
  variant.plain.attributes["precision"] = precision;
  variant.expected[name] = HostTensor::FromDoubles({dtype, {2000}}, values);
  std::fill_n(values.begin(), changed, value);
  return CompareOutputs(variant, {{name, HostTensor::FromDoubles({dtype, {2000}}, values)}});
}

TEST(CompareOutputs, AllowsEachTypeItsToleranceAndNoMore) {
  const auto wrong = FailsWith(absl::StatusCode::kDataLoss, "output '");
  EXPECT_OK(Compare("output", DType::kFloat32, 1 + 1e-5));
  EXPECT_THAT(Compare("output", DType::kFloat32, 1 + 3e-5), wrong);
  EXPECT_THAT(Compare("output", DType::kFloat32, std::nan(""), 1), wrong);
  EXPECT_OK(Compare("output", DType::kFloat32, 1.001, 2000, "tf32"));
  EXPECT_OK(Compare("output", DType::kFloat16, 1.001));
  EXPECT_THAT(Compare("output", DType::kInt32, 2, 1), wrong);

  Variant variant;
  variant.expected["output"] = HostTensor({DType::kUint8, {0, 2}});
  EXPECT_THAT(CompareOutputs(variant, {}), wrong);
  EXPECT_THAT(CompareOutputs(variant, {{"output", HostTensor({DType::kUint8, {2, 0}})}}), wrong);
}

TEST(CompareOutputs, AnArgmaxIsRightWhereItsPointIsAsGoodAsTheBest) {
  // Every side of a 4x4 box meets these values, in this order.
  const std::array<double, 4> along = {1 - 1e-6, 1, 1, 0.99};
  std::vector<double> planes(64, -5);
  for (int k = 0; k < 4; ++k) {
    planes[k] = planes[16 + 4 * k] = planes[47 - k] = planes[63 - 4 * k] = along[k];
  }
  Variant variant;
  variant.plain = {"border_align",
                   {{"input", HostTensor::FromDoubles({.shape = {1, 4, 4, 4}}, planes)},
                    {"boxes", HostTensor::FromDoubles({.shape = {1, 1, 4}}, {{0, 0, 3, 3}})}},
                   {{"pool_size", std::string("3")}},
                   {"argmax"}};
  ASSERT_OK_AND_ASSIGN(variant.expected, RunOnCpu(variant.plain));
  for (int side = 0; side < 4; ++side) {
    for (int point = -1; point <= 4; ++point) {
      std::vector<double> points(4, 1);
      points[side] = point;
      const auto got = HostTensor::FromDoubles({DType::kInt32, {1, 1, 1, 4}}, points);
      EXPECT_EQ(CompareOutputs(variant, {{"argmax", got}}).ok(), point == 0 || point == 1)
          << "side " << side << ", point " << point;
    }
  }
}

}  // namespace
}  // namespace deformd::load
