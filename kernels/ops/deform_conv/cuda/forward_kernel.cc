#include "kernels/ops/deform_conv/cuda/forward_kernel.h"

#include "kernels/core/error.h"
#include "kernels/ops/deform_conv/cuda/convolution.h"
#include "kernels/ops/deform_conv/cuda/staging.h"
#include "kernels/ops/deform_conv/validate.h"
#include "kernels/ops/steps.h"
#include "kernels/runtime/cuda_stream.h"

namespace deformd::conv::gpu {
namespace {

absl::Status RunSlice(const Convolution::Runner& runner, const SlicePlan& slice, Region<> staged,
                      const LaunchMemory& memory, cudaStream_t stream) {
  SliceParams params = runner.Begin(slice, memory);
  Staging staging(params, staged.In(memory.scratch));
  for (const PiecePlan& plan : slice.pieces) {
    const Item& item = memory.items[plan.item];
    params.Add(MakePiece(params, plan,
                         {.source = staging.Add(plan, item.inputs[kInput]),
                          .offset = item.inputs[kOffset],
                          .mask = item.inputs[kMask],
                          .output = item.outputs[kOutput]}));
  }
  return runner.Run(staging, params, stream);
}

class ForwardKernel final : public Kernel {
 public:
  ForwardKernel(Recipe recipe, const Target& target)
      : convolution_(std::move(recipe), packed_), slice_bytes_(target.slice_bytes) {}

  std::string key() const override { return convolution_.key(); }
  int64_t packed_bytes() const override { return packed_.bytes(); }

  absl::Status Pack(const Item& item, std::byte* packed, Stream& stream) const override {
    return convolution_.Pack(item.inputs[kWeight], item.inputs[kBias], packed,
                             CudaStream::Activate(stream));
  }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(Batch batch) const override {
    std::vector<Extent> extents;
    for (const Problem* problem : batch) extents.push_back(ShapeOf(*problem).extent);
    std::vector<SlicePlan> slices = CutIntoSlices(extents, convolution_.Limits(slice_bytes_));
    BufferLayout scratch;
    const Region<> staged = scratch.Add(Largest(slices, &SlicePlan::staged_bytes));
    ABSL_ASSIGN_OR_RETURN(const Convolution::Runner runner, convolution_.Prepare(slices, scratch));

    auto steps = std::make_unique<Steps>();
    for (SlicePlan& slice : slices) {
      steps->Add(scratch.bytes(), [runner, staged, slice = std::move(slice)](
                                      const LaunchMemory& memory, Stream& stream) {
        return RunSlice(runner, slice, staged, memory, CudaStream::Activate(stream));
      });
    }
    return steps;
  }

 private:
  BufferLayout packed_;
  Convolution convolution_;
  int64_t slice_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> MakeForwardKernel(Recipe recipe, const Target& target) {
  return std::make_unique<ForwardKernel>(std::move(recipe), target);
}

}  // namespace deformd::conv::gpu
