#include "kernels/ops/deform_conv/cuda/conv_kernel.h"

#include <algorithm>

#include "kernels/core/error.h"
#include "kernels/ops/buffer_layout.h"
#include "kernels/ops/deform_conv/cuda/slices.h"
#include "kernels/ops/deform_conv/validate.h"
#include "kernels/runtime/cuda_stream.h"

namespace deformd::conv::gpu {
namespace {

// A recipe with the sizes that follow from it.
struct Setup : Recipe {
  Setup(Recipe recipe, const Target& target)
      : Recipe(std::move(recipe)), slice_bytes(target.slice_bytes) {
    const int64_t sum_bytes = std::max(SizeOf(layer.dtype), SizeOf(DType::kFloat32));
    const int64_t sums = int64_t{blocking.products()} * blocking.padded_outputs;
    const int64_t depth_bytes = DepthBytes(blocking, operand);
    weights = packed.Add(sums * depth_bytes);
    bias = packed.Add(sums / blocking.splits * sum_bytes);
    if (layout == WeightLayout::kColumns) column_bytes = blocking.products() * depth_bytes;
    if (column_bytes > 0 || blocking.splits > 1) partial_bytes = sums * sum_bytes;
  }

  SliceLimits limits() const {
    // The first bound keeps grids below 2^31 blocks.
    int64_t rows = (int64_t{1} << 34) / (int64_t{blocking.products()} * blocking.padded_outputs);
    rows = std::min(rows, slice_bytes / std::max<int64_t>(column_bytes + partial_bytes, 1));
    rows = std::clamp<int64_t>(rows / kPatchPositions, 1, 1 << 24) * kPatchPositions;
    // Below 2^31 pixels too, whatever the caller asked for.
    const int64_t staged_bytes = std::min(slice_bytes, int64_t{1} << 34);
    return {blocking.pixel_bytes(), staged_bytes, static_cast<int32_t>(rows)};
  }

  int64_t slice_bytes;
  BufferLayout packed;
  Region<> weights;
  Region<> bias;
  int64_t column_bytes = 0;  // For each row of a slice, as is the next.
  int64_t partial_bytes = 0;
};

class ConvLaunch final : public Launch {
 public:
  ConvLaunch(const Setup& setup, std::vector<Extent> extents, Multiply multiply)
      : setup_(setup),
        extents_(std::move(extents)),
        slices_(CutIntoSlices(extents_, setup.limits())),
        multiply_(std::move(multiply)) {
    int64_t rows = 0;
    int64_t staged_bytes = 0;
    for (const SlicePlan& slice : slices_) {
      rows = std::max<int64_t>(rows, slice.rows);
      staged_bytes = std::max(staged_bytes, slice.staged_bytes);
    }
    staged_ = scratch_.Add(staged_bytes);
    columns_ = scratch_.Add(rows * setup.column_bytes);
    partials_ = scratch_.Add(rows * setup.partial_bytes);
  }

  int64_t scratch_bytes() const override { return scratch_.bytes(); }
  int64_t slice_count() const override { return std::ssize(slices_); }

  absl::Status RunSlice(int64_t slice, const LaunchMemory& memory, Stream& stream) const override {
    const Layer& layer = setup_.layer;
    StageParams stage{.layer = layer, .blocking = setup_.blocking, .count = 0, .list = {}};
    SliceParams params{
        .layer = layer,
        .blocking = setup_.blocking,
        .operand = setup_.operand,
        .offset_bytes = SizeOf(layer.offset_dtype),
        .mask_bytes = layer.has_mask ? SizeOf(layer.mask_dtype) : 0,
        .follows_stage = false,
        .weights = setup_.weights.In(memory.packed),
        .bias = setup_.bias.In(memory.packed),
        .columns = columns_.In(memory.scratch),
        .partials = setup_.partial_bytes > 0 ? partials_.In(memory.scratch) : nullptr,
        .rows = slices_[slice].rows,
        .pieces = {}};
    for (const PiecePlan& piece : slices_[slice].pieces) AddPiece(piece, memory, stage, params);
    params.follows_stage = stage.count > 0;

    cudaStream_t handle = CudaStream::Activate(stream);
    ABSL_RETURN_IF_ERROR(CudaStatus(LaunchStage(stage, handle), "staging the input"));
    ABSL_RETURN_IF_ERROR(multiply_(params, handle));
    if (params.partials == nullptr) return absl::OkStatus();
    return CudaStatus(LaunchFinish(params, handle), "finishing the output");
  }

 private:
  void AddPiece(const PiecePlan& plan, const LaunchMemory& memory, StageParams& stage,
                SliceParams& params) const {
    const Layer& layer = setup_.layer;
    const Item& item = memory.items[plan.item];
    const Extent& extent = extents_[plan.item];
    const int64_t input_pixel = int64_t{layer.channels} * SizeOf(layer.dtype);
    const auto input_at = [&](Input input, int64_t image_bytes) {
      return static_cast<const std::byte*>(item.inputs[input]) + plan.first_image * image_bytes;
    };

    const std::byte* source = input_at(kInput, extent.pixels() * input_pixel);
    const bool usable = layer.channels_last && input_pixel == setup_.blocking.pixel_bytes() &&
                        reinterpret_cast<uintptr_t>(source) % (kStepBytes / kStepVectors) == 0;
    if (!usable && extent.pixels() > 0) {
      std::byte* const staged = staged_.In(memory.scratch) + plan.staged_offset;
      if (plan.needs_staging())
        stage.list[stage.count++] = {source, staged, plan.images, extent.pixels()};
      source = staged;
    }
    const int64_t points = int64_t{extent.out_pixels()} * layer.offset_groups * layer.taps();
    const int64_t outputs = int64_t{extent.out_pixels()} * layer.out_channels;
    params.pieces.Add({.source = source,
                       .offset = input_at(kOffset, 2 * points * params.offset_bytes),
                       .mask = input_at(kMask, points * params.mask_bytes),
                       .output = static_cast<std::byte*>(item.outputs[kOutput]) +
                                 plan.first_image * outputs * SizeOf(layer.dtype),
                       .extent = extent,
                       .out_pixels = Divisor32(extent.out_pixels()),
                       .out_width = Divisor32(extent.out_width),
                       .channel_stride = layer.channels_last ? 1U : extent.out_pixels(),
                       .first_position = plan.first_position,
                       .positions = plan.positions,
                       .first_row = plan.first_row},
                      CeilDiv(plan.positions, kPatchPositions));
  }

  const Setup& setup_;
  const std::vector<Extent> extents_;
  const std::vector<SlicePlan> slices_;
  const Multiply multiply_;
  BufferLayout scratch_;
  Region<> staged_;
  Region<> columns_;
  Region<> partials_;
};

class ConvKernel final : public Kernel {
 public:
  explicit ConvKernel(Setup setup) : setup_(std::move(setup)) {}

  std::string key() const override {
    return absl::StrCat(KeyOf(setup_.layer), "/", setup_.blocking.splits, "/", setup_.variant);
  }

  int64_t packed_bytes() const override { return setup_.packed.bytes(); }

  absl::Status Pack(const Item& item, std::byte* packed, Stream& stream) const override {
    const PackParams params{.layer = setup_.layer,
                            .blocking = setup_.blocking,
                            .operand = setup_.operand,
                            .layout = setup_.layout,
                            .weight = item.inputs[kWeight],
                            .bias = item.inputs[kBias],
                            .packed_weights = setup_.weights.In(packed),
                            .packed_bias = setup_.bias.In(packed)};
    return CudaStatus(LaunchPack(params, CudaStream::Activate(stream)), "packing weights");
  }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(
      std::span<const Problem* const> batch) const override {
    std::vector<Extent> extents;
    extents.reserve(batch.size());
    for (const Problem* problem : batch) extents.push_back(ShapeOf(*problem).extent);
    ABSL_ASSIGN_OR_RETURN(Multiply multiply, setup_.make_multiply());
    return std::make_unique<ConvLaunch>(setup_, std::move(extents), std::move(multiply));
  }

 private:
  const Setup setup_;
};

}  // namespace

int64_t DepthBytes(const Blocking& blocking, Operand operand) {
  return int64_t{blocking.split_steps.value()} * kStepBytes *
         (operand == Operand::kWidened ? 2 : 1);
}

std::unique_ptr<Kernel> MakeKernel(Recipe recipe, const Target& target) {
  return std::make_unique<ConvKernel>(Setup(std::move(recipe), target));
}

}  // namespace deformd::conv::gpu
