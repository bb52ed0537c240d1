#include "tests/kernels/ops/roi_pool/pool_case.h"

#include "tests/reference/reference.h"

namespace deformd {

PoolCase PoolCase::Any(DType dtype, RandomTensors& random) {
  PoolCase drawn{.psroi = random.Chance(0.5), .dtype = dtype};
  drawn.images = random.Int(1, 3);
  drawn.channels = random.Pick({1, 2, 5, 17, 40});
  drawn.plane = {random.Int(1, 20), random.Int(1, 20)};
  drawn.rois = random.Int(1, 9);
  drawn.bins = {random.Int(1, 5), random.Int(1, 5)};
  drawn.samples = random.Int(drawn.psroi ? 1 : -1, 4);
  drawn.shifts = random.Chance(0.8);
  // Training starts from zero shifts, which put many samples on whole pixels.
  drawn.shift_sigma = random.Pick({0.0, 1.0, 1.0, 4.0});
  drawn.scale = random.Pick({1.0, 0.25, 0.0625, 0.3});
  if (!drawn.psroi) return drawn;
  drawn.bins[1] = drawn.bins[0];
  drawn.classes = random.Pick({1, 1, 3});
  drawn.groups = random.Pick<int64_t>({1, 2, drawn.bins[0]});
  drawn.parts = random.Chance(0.6) ? drawn.bins[0] : random.Int(1, 6);
  return drawn;
}

HostRequest PoolCase::Forward(RandomTensors& random) const {
  const auto geometry = [&] {
    return IsHalfPrecision(dtype) && random.Chance(0.5) ? DType::kFloat32 : dtype;
  };
  std::vector<double> rows;
  for (int64_t roi = 0; roi < rois; ++roi) {
    const double x = random.Real(-3, plane[1]);
    const double y = random.Real(-3, plane[0]);
    rows.insert(rows.end(), {static_cast<double>(random.Int(0, images - 1)), x / scale, y / scale,
                             (x + random.Real(-0.2, 1) * plane[1]) / scale,
                             (y + random.Real(-0.2, 1) * plane[0]) / scale});
  }
  HostRequest request{psroi ? "deform_psroi_pool" : "deform_roi_pool"};
  request.inputs["input"] =
      random.Normal({dtype, {images, classes * channels * groups * groups, plane[0], plane[1]}});
  request.inputs["rois"] = HostTensor::FromDoubles({geometry(), {rois, 5}}, rows);
  const Shape shape =
      psroi ? Shape{rois, 2 * classes, parts, parts} : Shape{rois, 2, bins[0], bins[1]};
  if (shifts) request.inputs[shifts_name()] = random.Normal({geometry(), shape}, shift_sigma);
  if (psroi) {
    request.attributes = {{"pooled_size", bins[0]},
                          {"group_size", groups},
                          {"sample_per_part", samples},
                          {"trans_std", 0.1}};
  } else {
    request.attributes = {{"output_size", Ints{bins[0], bins[1]}}, {"sampling_ratio", samples}};
  }
  request.attributes["spatial_scale"] = scale;
  return request;
}

HostRequest PoolCase::Backward(HostRequest forward, RandomTensors& random) const {
  forward.op += "_backward";
  forward.inputs["grad_output"] =
      random.Normal({dtype, {rois, classes * channels, bins[0], bins[1]}});
  return forward;
}

void PoolTest::ExpectRight(const PoolCase& of, const HostRequest& forward,
                           const BatchOptions& options) {
  for (const HostRequest& request : {forward, of.Backward(forward, random_)}) {
    SCOPED_TRACE(Describe(request));
    ASSERT_OK_AND_ASSIGN(const auto outputs, Run(request, options));
    EXPECT_OK(reference::Check(request, outputs, of.rois * of.bins[0] > 1000 ? 40 : 2000));
  }
}

INSTANTIATE_TEST_SUITE_P(, PoolTest, testing::ValuesIn(BackendsOf("deform_roi_pool")), BackendName);

}  // namespace deformd
