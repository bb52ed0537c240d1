#include "kernels/ops/deform_conv/cpu/forward.h"

#include "kernels/ops/deform_conv/cpu/arrange.h"
#include "kernels/ops/deform_conv/cpu/forward_launch.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv::cpu {
namespace {

template <typename Real>
class ForwardKernel final : public Kernel {
 public:
  ForwardKernel(std::string key, const Stages& stages, Target target)
      : key_(std::move(key)), stages_(stages), target_(std::move(target)) {}

  std::string key() const override { return key_; }

  int64_t packed_bytes() const override { return stages_.packed_elements() * sizeof(Real); }

  absl::Status Pack(const Item& item, std::byte* packed, Stream& /*stream*/) const override {
    const auto pack_stage = [&](const Blocking& blocking, int weight, int bias, int64_t at) {
      PackWeights(blocking, item.inputs[weight], item.inputs[bias],
                  reinterpret_cast<Real*>(packed) + at, target_.device.processors);
    };
    if (stages_.offsets) {
      pack_stage(stages_.blocking, pack::kWeight, pack::kBias, 0);
      pack_stage(stages_.offsets->blocking, pack::kOffsetWeight, pack::kOffsetBias,
                 stages_.blocking.packed_elements());
    } else {
      pack_stage(stages_.blocking, kWeight, kBias, 0);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(Batch batch) const override {
    return MakeForwardLaunch<Real>(stages_, batch, target_);
  }

 private:
  const std::string key_;
  const Stages stages_;
  const Target target_;
};

std::unique_ptr<Kernel> MakeKernel(std::string key, const Stages& stages, const Target& target) {
  if (stages.blocking.layer.dtype == DType::kFloat64) {
    return std::make_unique<ForwardKernel<double>>(std::move(key), stages, target);
  }
  return std::make_unique<ForwardKernel<float>>(std::move(key), stages, target);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Kernel>> MakeForwardKernel(const Problem& problem,
                                                          const Target& target) {
  const Layer layer = ShapeOf(problem).layer;
  return MakeKernel(KeyOf(layer), {Blocking(layer)}, target);
}

absl::StatusOr<std::unique_ptr<Kernel>> MakePackKernel(const Problem& problem,
                                                       const Target& target) {
  const pack::PackShape shape = pack::ShapeOf(problem);
  const Blocking blocking(shape.conv.layer);
  return MakeKernel(pack::KeyOf(shape), {blocking, OffsetLayer(shape, blocking)}, target);
}

}  // namespace deformd::conv::cpu
