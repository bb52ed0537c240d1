#include "kernels/ops/plan.h"

#include <set>

#include "kernels/ops/buffer_layout.h"
#include "kernels/ops/registry.h"
#include "tests/support/status_matchers.h"

namespace deformd {
namespace {

class PlanTest : public testing::Test {
 protected:
  absl::StatusOr<Plan> Attempt() {
    const DeviceInfo cpu{.kind = DeviceKind::kCpu, .id = "cpu", .model = "", .processors = 2};
    return MakePlan(op_, inputs_, attributes_, outputs_, cpu, options_);
  }

  std::string op_ = "deform_conv2d";
  ByName<TensorSpec> inputs_ = {{"input", {DType::kFloat32, {40, 16, 8, 8}}},
                                {"offset", {DType::kFloat32, {40, 2, 8, 8}}},
                                {"weight", {DType::kFloat32, {4, 16, 1, 1}}}};
  ByName<AttributeValue> attributes_;
  std::vector<std::string> outputs_;
  PlanOptions options_;
};

TEST_F(PlanTest, NamesAnUnknownOperatorAndTheKnownOnes) {
  op_ = "deform\nconv";
  EXPECT_THAT(Attempt().status(), IsInvalid(R"(unknown operator 'deform\nconv')", "deform_conv2d"));
}

TEST_F(PlanTest, ForcesOnlyAPathOfTheDevice) {
  for (const Path& path : FindOperator(op_).value()->paths) {
    options_.path = path.name;
    if (path.device == DeviceKind::kCpu) {
      ASSERT_OK_AND_ASSIGN(const Plan plan, Attempt());
      EXPECT_EQ(plan.path, path.name);
    }
  }
  options_.path = "scenic";
  EXPECT_THAT(Attempt().status(),
              FailsWith(absl::StatusCode::kUnimplemented, "deform_conv2d: ", "'scenic'", "on cpu"));
}

TEST_F(PlanTest, TheKeyFollowsWhatAttributesMeanAndNotHowTheyAreWritten) {
  ASSERT_OK_AND_ASSIGN(const Plan by_default, Attempt());
  attributes_ = {{"stride", "1,1"}, {"padding", Ints{0, 0, 0, 0}}};
  outputs_ = {"output"};
  ASSERT_OK_AND_ASSIGN(const Plan spelt_out, Attempt());
  EXPECT_EQ(spelt_out.key, by_default.key);

  attributes_ = {{"stride", int64_t{2}}};
  inputs_["input"].shape = {40, 16, 16, 16};
  ASSERT_OK_AND_ASSIGN(const Plan strided, Attempt());
  EXPECT_NE(strided.key, by_default.key);
}

TEST_F(PlanTest, RefusesAnOutputTooLargeToMeasure) {
  inputs_ = {{"input", {DType::kFloat32, {int64_t{1} << 40, 1, 1, 1}}},
             {"offset", {DType::kFloat32, {int64_t{1} << 40, 2, 1, 1}}},
             {"weight", {DType::kFloat32, {1 << 24, 1, 1, 1}}}};
  EXPECT_THAT(Attempt().status(), IsInvalid("output 'output'", "2^48"));
}

TEST_F(PlanTest, SmallerSlicesTradeScratchForSteps) {
  const auto scratch_and_slices = [&] {
    const Plan plan = Attempt().value();
    const auto launch = plan.kernel->Prepare(std::array{&plan.problem}).value();
    return std::pair(launch->scratch_bytes(), launch->slice_count());
  };
  const auto [scratch, slices] = scratch_and_slices();
  options_.slice_bytes = 20'000;
  EXPECT_THAT(scratch_and_slices(), testing::Pair(testing::Lt(scratch), testing::Gt(slices)));
}

TEST(RegistryTest, NamesAreUniqueAndDefaultsPassTheirOwnSchema) {
  std::set<std::string_view> names;
  for (const Operator& op : Operators()) {
    SCOPED_TRACE(op.schema.name);
    EXPECT_TRUE(names.insert(op.schema.name).second);
    EXPECT_THAT(op.paths, testing::Contains(testing::Field(&Path::device, DeviceKind::kCpu)));
    for (const AttributeSchema& attribute : op.schema.attributes) {
      if (!attribute.default_value) continue;
      EXPECT_EQ(ConvertAttribute(*attribute.default_value, attribute.type), attribute.default_value)
          << attribute.name;
    }
  }
}

TEST(BufferLayoutTest, AlignsRegionsAndEndsWithTheLast) {
  BufferLayout layout;
  EXPECT_EQ(layout.Add<float>(65).offset, 0);
  EXPECT_EQ(layout.Add<double>(3).offset, 2 * kBufferAlignment);
  EXPECT_EQ(layout.bytes(), 2 * kBufferAlignment + 24);
}

}  // namespace
}  // namespace deformd
