#include "kernels/ops/plan.h"
#include "tests/support/op_testing.h"

namespace deformd {
namespace {

constexpr DType kF32 = DType::kFloat32;

class ConvValidationTest : public testing::Test {
 protected:
  absl::StatusOr<Plan> Attempt() {
    return MakePlan(op_, inputs_, attributes_, outputs_,
                    TestDevice(DeviceKind::kCpu).value()->info());
  }

  struct WrongTensor {
    std::string name;
    TensorSpec spec;
    std::string came;
    std::string expected;
  };

  void ExpectRefused(std::span<const WrongTensor> cases) {
    const auto valid = inputs_;
    for (const auto& [name, spec, came, expected] : cases) {
      inputs_[name] = spec;
      EXPECT_THAT(Attempt().status(), IsInvalid(op_ + ": ", "'" + name + "'", came, expected));
      inputs_ = valid;
    }
  }

  std::string op_ = "deform_conv2d";
  ByName<TensorSpec> inputs_ = {{"input", {kF32, {2, 6, 8, 9}}},
                                {"offset", {kF32, {2, 54, 6, 7}}},
                                {"weight", {kF32, {4, 3, 3, 3}}}};
  ByName<AttributeValue> attributes_;
  std::vector<std::string> outputs_;
};

TEST_F(ConvValidationTest, DerivesTheOutputShape) {
  attributes_ = {{"stride", "2,1"}, {"padding", Ints{0, 1, 2, 3}}, {"dilation", int64_t{2}}};
  inputs_["offset"].shape = {2, 54, 3, 9};
  ASSERT_OK_AND_ASSIGN(const auto plan, Attempt());
  EXPECT_EQ(plan.problem.outputs[0], (TensorSpec{kF32, {2, 4, 3, 9}}));
}

TEST_F(ConvValidationTest, SmallMapsOfOneLayerShareAKey) {
  ASSERT_OK_AND_ASSIGN(const auto first, Attempt());
  inputs_["input"].shape = {1, 6, 5, 12};
  inputs_["offset"].shape = {1, 54, 3, 10};
  ASSERT_OK_AND_ASSIGN(const auto resized, Attempt());
  EXPECT_EQ(resized.key, first.key);

  inputs_["bias"] = {kF32, {4}};
  ASSERT_OK_AND_ASSIGN(const auto with_bias, Attempt());
  EXPECT_NE(with_bias.key, first.key);
}

TEST_F(ConvValidationTest, NamesAWrongTensorWhatCameAndWhatWasExpected) {
  const WrongTensor cases[] = {
      {"input", {kF32, {6, 8, 9}}, "[6, 8, 9]", "rank 4"},
      {"input", {DType::kInt32, {2, 6, 8, 9}}, "int32", "float32"},
      {"input", {kF32, {2, 6, 2, 9}}, "height 2", "from 3"},
      {"input", {kF32, {2, 6, -8, 9}}, "-8", "negative"},
      {"input", {kF32, {1LL << 40, 6, 1LL << 40, 9}}, "1099511627776", "2^48"},
      {"offset", {kF32, {2, 54, 8, 9}}, "[2, 54, 8, 9]", "[2, 54, 6, 7]"},
      {"offset", {kF32, {2, 72, 6, 7}}, "72 channels", "expected 18"},
      {"offset", {DType::kFloat16, {2, 54, 6, 7}}, "float16", "float32"},
      {"weight", {kF32, {4, 4, 3, 3}}, "[4, 4, 3, 3]", "6 channels"},
      {"weight", {kF32, {5, 3, 3, 3}}, "[5, 3, 3, 3]", "2 groups"},
      {"weight", {kF32, {4, 3, 0, 3}}, "[4, 3, 0, 3]", "no empty axis"},
      {"mask", {kF32, {2, 9, 6, 7}}, "[2, 9, 6, 7]", "[2, 27, 6, 7]"},
      {"bias", {kF32, {5}}, "[5]", "[4]"},
      {"wieght", {kF32, {5}}, "unknown input", "weight"},
  };
  ExpectRefused(cases);
}

TEST_F(ConvValidationTest, BackwardChecksItsGradientAndGivesEachInputsType) {
  op_ = "deform_conv2d_backward";
  inputs_["input"].dtype = inputs_["weight"].dtype = DType::kFloat16;
  inputs_["grad_output"] = {DType::kFloat16, {2, 4, 6, 7}};
  ASSERT_OK_AND_ASSIGN(const auto plan, Attempt());
  EXPECT_THAT(plan.problem.outputs,
              testing::ElementsAre(inputs_["input"], inputs_["offset"], inputs_["weight"],
                                   TensorSpec{DType::kFloat16, {4}}, std::nullopt));
  const WrongTensor cases[] = {
      {"grad_output", {kF32, {2, 4, 6, 7}}, "float32", "float16"},
      {"grad_output", {DType::kFloat16, {2, 4, 8, 9}}, "[2, 4, 8, 9]", "[2, 4, 6, 7]"},
      {"offset", {kF32, {2, 54, 8, 9}}, "[2, 54, 8, 9]", "[2, 54, 6, 7]"},
      {"bias", {DType::kFloat16, {4}}, "unknown input", "mask"},
  };
  ExpectRefused(cases);
  outputs_ = {"grad_mask"};
  EXPECT_THAT(Attempt().status(), IsInvalid("'grad_mask' is wanted"));
}

TEST_F(ConvValidationTest, PackChecksItsOffsetConvolution) {
  op_ = "deform_conv2d_pack";
  inputs_.erase("offset");
  inputs_["offset_weight"] = {kF32, {27, 6, 3, 3}};
  ASSERT_OK_AND_ASSIGN(const auto plan, Attempt());
  EXPECT_EQ(plan.problem.outputs[0], (TensorSpec{kF32, {2, 4, 6, 7}}));
  const WrongTensor cases[] = {
      {"offset_weight", {kF32, {18, 6, 3, 3}}, "18 channels", "expected 27"},
      {"offset_weight", {kF32, {0, 6, 3, 3}}, "0 channels", "expected 27"},
      {"offset_weight", {kF32, {108, 6, 3, 3}}, "108 channels", "divides the 6"},
      {"offset_weight", {kF32, {27, 3, 3, 3}}, "[27, 3, 3, 3]", "[27, 6, 3, 3]"},
      {"offset_weight", {kF32, {27}}, "[27]", "rank 4"},
      {"offset_weight", {DType::kFloat64, {27, 6, 3, 3}}, "float64", "float32"},
      {"offset_bias", {kF32, {18}}, "[18]", "[27]"},
      {"offset_input", {kF32, {2, 6, 9, 8}}, "[2, 6, 9, 8]", "[2, 6, 8, 9]"},
  };
  ExpectRefused(cases);
  attributes_["modulated"] = false;
  EXPECT_THAT(Attempt().status(), IsInvalid("'offset_weight' has 27 channels", "expected 18"));
}

TEST_F(ConvValidationTest, NamesAWrongAttributeWhatCameAndWhatWasExpected) {
  const struct {
    std::string name;
    AttributeValue value;
    std::string came;
    std::string expected;
  } cases[] = {
      {"stride", int64_t{0}, "holds 0", "expected 1 to"},
      {"stride", 1.5, "1.5", "integers"},
      {"dilation", Ints{1, 1, 1}, "3 values", "height and width"},
      {"padding", int64_t{-1}, "holds -1", "expected 0 to"},
      {"padding", Ints{1, 1, 1}, "3 values", "top, left"},
      {"layout", "nwhc", "nwhc", "nchw, nhwc"},
      {"strides", int64_t{1}, "unknown attribute", "stride, dilation"},
  };
  for (const auto& [name, value, came, expected] : cases) {
    attributes_ = {{name, value}};
    EXPECT_THAT(Attempt().status(), IsInvalid("deform_conv2d: ", "'" + name + "'", came, expected));
  }
}

TEST_F(ConvValidationTest, RefusesAMissingInputAndAnUnknownOutput) {
  outputs_ = {"result"};
  EXPECT_THAT(Attempt().status(), IsInvalid("unknown output 'result'", "output"));
  inputs_.erase("offset");
  EXPECT_THAT(Attempt().status(), IsInvalid("'offset' is missing", "(N,2DK,Ho,Wo)"));
}

}  // namespace
}  // namespace deformd
