#include "tests/reference/reference.h"

#include <cmath>
#include <numeric>
#include <random>

#include "kernels/core/error.h"
#include "kernels/core/host_types.h"
#include "kernels/core/tolerance.h"
#include "tests/reference/definitions.h"

namespace deformd::reference {
namespace {

constexpr std::pair<std::string_view, Definition*> kDefinitions[] = {
    {"border_align", BorderAlign},
    {"border_align_backward", BorderAlignBackward},
    {"deform_conv2d", DeformConv},
    {"deform_conv2d_backward", DeformConvBackward},
    {"deform_conv2d_pack", DeformConvPack},
    {"deform_psroi_pool", RoiPool},
    {"deform_psroi_pool_backward", RoiPoolBackward},
    {"deform_roi_pool", RoiPool},
    {"deform_roi_pool_backward", RoiPoolBackward},
    {"pad", Pad},
    {"pad_backward", PadBackward},
};

int64_t Affordable(int64_t samples, int64_t reads_each) {
  constexpr int64_t kReadsPerSample = 1 << 12;
  constexpr int64_t kFewest = 16;
  return std::min(samples, std::max(kFewest, samples * kReadsPerSample / (reads_each + 1)));
}

// The position of the first NaN, or else of the largest magnitude.
int64_t LargestElement(const HostTensor& tensor) {
  const int64_t elements = tensor.spec().elements();
  int64_t position = 0;
  double largest = 0;
  for (int64_t index = 0; index < elements && !std::isnan(largest); ++index) {
    if (const double size = std::abs(ElementAt(tensor, index)); !(size <= largest)) {
      largest = size;
      position = index;
    }
  }
  return position;
}

std::vector<int64_t> ChooseElements(const TensorSpec& spec, std::optional<int64_t> samples) {
  std::vector<int64_t> chosen(std::min(samples.value_or(spec.elements()), spec.elements()));
  if (std::ssize(chosen) == spec.elements()) {
    std::iota(chosen.begin(), chosen.end(), 0);
    return chosen;
  }
  std::mt19937_64 random(spec.elements());
  for (size_t sample = 0; sample < chosen.size(); ++sample) {
    Shape index = Unravel(static_cast<int64_t>(random() % spec.elements()), spec.shape);
    for (int axis = 0; sample % 4 == 0 && axis < spec.rank(); ++axis) {
      if (random() % 3 > 0) index[axis] = random() % 2 == 0 ? 0 : spec.shape[axis] - 1;
    }
    chosen[sample] = Ravel(index, spec.shape);
  }
  return chosen;
}

absl::StatusOr<double> CheckOutput(const HostTensor& got, const Output& want,
                                   std::optional<int64_t> samples, double tolerance) {
  if (got.spec() != want.spec) {
    return absl::DataLossError(absl::StrCat("is ", got.spec(), ", expected ", want.spec));
  }
  if (samples) samples = Affordable(*samples, want.reads);
  std::vector<int64_t> elements = ChooseElements(want.spec, samples);
  if (want.may_be_sparse && std::ssize(elements) < want.spec.elements()) {
    elements.push_back(LargestElement(got));
  }
  std::vector<double> got_values;
  std::vector<double> want_values;
  for (int64_t element : elements) {
    const double value = got_values.emplace_back(ElementAt(got, element));
    want_values.push_back(want.accepts && want.accepts(element, value) ? value : want.at(element));
  }
  return CompareValues(got_values, want_values, want.exact ? 0 : tolerance);
}

}  // namespace

double ElementAt(const HostTensor& tensor, int64_t flat_index) {
  return VisitDType(tensor.dtype(), [&]<typename T>(std::type_identity<T>) {
    const auto* elements = reinterpret_cast<const T*>(tensor.bytes().data());
    return hwy::ConvertScalarTo<double>(elements[flat_index]);
  });
}

Shape Unravel(int64_t flat_index, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat_index /= shape[axis]) {
    index[axis] = flat_index % shape[axis];
  }
  return index;
}

int64_t Ravel(const Shape& index, const Shape& shape) {
  int64_t flat_index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    flat_index = flat_index * shape[axis] + index[axis];
  }
  return flat_index;
}

absl::StatusOr<Outputs> Evaluate(const HostRequest& request) {
  for (const auto& [op, definition] : kDefinitions) {
    if (op == request.op) return definition(request);
  }
  return absl::UnimplementedError(absl::StrCat("no reference for ", Quote(request.op)));
}

absl::StatusOr<double> Check(const HostRequest& request, const ByName<HostTensor>& got,
                             std::optional<int64_t> samples) {
  ABSL_ASSIGN_OR_RETURN(const Outputs want, Evaluate(request));
  double worst = 0;
  for (const auto& [name, output] : want) {
    if (!request.outputs.empty() && std::ranges::count(request.outputs, name) == 0) continue;
    if (!got.contains(name)) return absl::DataLossError(absl::StrCat("no output '", name, "'"));
    const double tolerance = ToleranceOf(output.spec.dtype, request);
    const absl::StatusOr<double> error = CheckOutput(got.at(name), output, samples, tolerance);
    if (!error.ok()) return WithContext(absl::StrCat("output '", name, "'"), error.status());
    worst = std::max(worst, *error);
  }
  return worst;
}

}  // namespace deformd::reference
