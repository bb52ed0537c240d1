#include "kernels/ops/border_align/validate.h"

#include "kernels/core/error.h"
#include "kernels/ops/checks.h"
#include "kernels/ops/sampling/feature_map.h"

namespace deformd::border {
namespace {

absl::Status CheckShared(std::string_view name, std::string_view meaning,
                         const Arguments& arguments) {
  const TensorSpec& data = *arguments.inputs[kInput];
  const TensorSpec& boxes = *arguments.inputs[kBoxes];
  ABSL_RETURN_IF_ERROR(CheckFloating(name, data));
  ABSL_RETURN_IF_ERROR(CheckRank(name, data, 4, meaning));
  ABSL_RETURN_IF_ERROR(CheckGeometryDType("boxes", boxes, data.dtype));
  ABSL_RETURN_IF_ERROR(CheckRank("boxes", boxes, 3, "(N,B,4)"));
  ABSL_RETURN_IF_ERROR(CheckShape("boxes", boxes, {data.shape[0], boxes.shape[1], 4}, "(N,B,4)"));
  return CheckAttributeRange("pool_size", arguments.attribute<int64_t>(kPoolSize),
                             {1, kMaxPoolSize});
}

View SharedView(const Item& item, const Shape& map) {
  const Problem& problem = *item.problem;
  View view;
  view.images = map[0];
  view.box_count = problem.inputs[kBoxes]->shape[1];
  view.channels = static_cast<int32_t>(map[1] / kSides);
  view.height = static_cast<int32_t>(map[2]);
  view.width = static_cast<int32_t>(map[3]);
  view.steps = static_cast<int32_t>(problem.attribute<int64_t>(kPoolSize));
  view.per_step = sampling::Denominator(view.steps);
  view.boxes = {item.inputs.empty() ? nullptr : item.inputs[kBoxes],
                problem.inputs[kBoxes]->dtype == DType::kFloat32};
  return view;
}

}  // namespace

absl::StatusOr<OutputSpecs> InferForward(const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckShared("input", "(N,4C,H,W)", arguments));
  const TensorSpec& input = *arguments.inputs[kInput];
  ABSL_RETURN_IF_ERROR(sampling::CheckFeatureMap("input 'input'", input.shape));
  if (input.shape[1] % kSides != 0) {
    return InvalidArgument("input 'input' has ", input.shape[1],
                           " channels, expected a multiple of 4: as many for each side");
  }
  const Shape shape = {input.shape[0], input.shape[1] / kSides, arguments.inputs[kBoxes]->shape[1],
                       kSides};
  return OutputSpecs{TensorSpec{input.dtype, shape}, TensorSpec{DType::kInt32, shape}};
}

absl::StatusOr<OutputSpecs> InferBackward(const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckShared("grad_output", "(N,C,B,4)", arguments));
  const TensorSpec& gradient = *arguments.inputs[kInput];
  const Shape shape = {gradient.shape[0], gradient.shape[1], arguments.inputs[kBoxes]->shape[1],
                       kSides};
  ABSL_RETURN_IF_ERROR(CheckShape("grad_output", gradient, shape, "(N,C,B,4)"));
  ABSL_RETURN_IF_ERROR(CheckDType("argmax", *arguments.inputs[kArgmax], DType::kInt32));
  ABSL_RETURN_IF_ERROR(CheckShape("argmax", *arguments.inputs[kArgmax], shape, "(N,C,B,4)"));
  ABSL_ASSIGN_OR_RETURN(
      const auto size, AxisPair("input_size", arguments.attribute<Ints>(kInputSize), {1, 1 << 30}));
  const Shape map = {shape[0], kSides * shape[1], size[0], size[1]};
  ABSL_RETURN_IF_ERROR(
      sampling::CheckFeatureMap("the map that 'grad_output' and 'input_size' give", map));
  return OutputSpecs{TensorSpec{gradient.dtype, map}};
}

View ForwardView(const Item& item) {
  View view = SharedView(item, item.problem->inputs[kInput]->shape);
  if (item.inputs.empty()) return view;
  view.input = item.inputs[kInput];
  view.output = item.outputs[0];
  view.argmax = static_cast<int32_t*>(item.outputs[1]);
  return view;
}

View BackwardView(const Item& item) {
  View view = SharedView(item, item.problem->outputs[0]->shape);
  if (item.inputs.empty()) return view;
  view.grad_output = item.inputs[kInput];
  view.given_argmax = static_cast<const int32_t*>(item.inputs[kArgmax]);
  view.grad_input = item.outputs[0];
  view.fault = item.fault;
  return view;
}

sampling::MapShape MapShapeOf(const Problem& problem) {
  return ForwardView({&problem}).map_shape();
}

std::string DescribeFault(const Problem& problem, uint64_t fault) {
  return absl::StrCat("element ", problem.inputs[kArgmax]->elements() - fault,
                      " of input 'argmax' is out of range, expected 0 to ",
                      problem.attribute<int64_t>(kPoolSize), " (pool_size)");
}

}  // namespace deformd::border
