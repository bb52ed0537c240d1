// Inverts the sampling: lists, for each cell, the points that landed in it. A stable sort leaves
// each list in one fixed order, so sums over it have the same bits on every run.

#include <bit>
#include <utility>

#include <cub/device/device_radix_sort.cuh>

#include "kernels/ops/deform_conv/cuda/backward/rows.cuh"
#include "kernels/ops/deform_conv/cuda/backward/share.cuh"
#include "kernels/ops/deform_conv/cuda/point.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadTaps = 3;

__device__ __forceinline__ void EmptyLists(const BackwardParams& params) {
  const int64_t lists = int64_t{params.images} * params.image_cells() * params.layer.offset_groups;
  for (int64_t list = int64_t{BlockIndex()} * kThreads + ThreadIndex(); list < lists;
       list += int64_t{gridDim.x} * kThreads) {
    params.lists.ranges[list] = {};
  }
}

// A dead point gets the cell after the last.
template <typename T>
__global__ void __launch_bounds__(kThreads) Locate(const __grid_constant__ BackwardParams params) {
  TakeTurn();
  EmptyLists(params);
  const Layer& layer = params.layer;
  const uint32_t runs = CeilDiv(layer.taps(), kThreadTaps);
  const int32_t first_tap = blockIdx.x % runs * kThreadTaps;
  const int32_t group = blockIdx.x / runs % layer.offset_groups;
  const int32_t row = blockIdx.x / runs / layer.offset_groups * kThreads + ThreadIndex();
  if (row >= params.piece.positions) return;

  const Pixel pixel = PixelOfRow(params.piece, row);
  const PointReader<T> reader(params, params.piece, pixel);
  uint32_t points[kThreadTaps];
  typename PointReader<T>::Raw raw[kThreadTaps];
#pragma unroll
  for (int i = 0; i < kThreadTaps; ++i) {
    points[i] = group * layer.taps() + min(first_tap + i, layer.taps() - 1);
  }
  reader.Load(points, raw);
  const float scale = RowScale(params, row);
#pragma unroll
  for (int i = 0; i < kThreadTaps; ++i) {
    if (first_tap + i >= layer.taps()) break;
    const Landing<T> at = reader.Land(raw[i], first_tap + i);
    const uint32_t index =
        (pixel.image * params.mask_channels + points[i]) * params.image_rows.value() +
        row % params.image_rows;
    const uint32_t number = points[i] << params.lists.row_bits | row;
    const uint32_t cell = (at.y.low + 1U) * (params.piece.extent.width + 1U) + at.x.low + 1U;
    params.lists.cells[0][index] = at.live() ? cell : params.image_cells();
    params.lists.points[0][index] = number;
    static_cast<Share<T>*>(params.lists.shares)[number] = {at.y.fraction, at.x.fraction,
                                                           at.mask * scale};
  }
}

struct MarkParams {
  const uint32_t* cells;
  const uint32_t* points;
  ListRange* ranges;
  int32_t count;
  uint32_t image_cells;
  int32_t offset_groups;
  PlaneFinder planes;
};

// Only cells are sorted. That is enough, since points start out by image and offset group.
__global__ void __launch_bounds__(kThreads) Mark(const __grid_constant__ MarkParams params) {
  TakeTurn();
  const auto list_at = [&](int32_t index) -> ListRange* {
    const int32_t safe = min(max(index, 0), params.count - 1);
    const uint32_t cell = params.cells[safe];
    const auto [image, group] = params.planes.Find(params.points[safe]);
    ListRange* const list =
        params.ranges + (int64_t{image} * params.image_cells + cell) * params.offset_groups + group;
    return safe == index && cell != params.image_cells ? list : nullptr;
  };
  const int32_t index = BlockIndex() * kThreads + ThreadIndex();
  ListRange* const before = list_at(index - 1);
  ListRange* const here = list_at(index);
  if (before == here) return;
  if (before != nullptr) before->end = index;
  if (here != nullptr) here->begin = index;
}

using Pair = cub::DoubleBuffer<uint32_t>;

cudaError_t Sort(PointLists& lists, int32_t count, int bits, cudaStream_t stream) {
  Pair cells(lists.cells[0], lists.cells[1]);
  Pair points(lists.points[0], lists.points[1]);
  const cudaError_t error = cub::DeviceRadixSort::SortPairs(lists.sort_scratch, lists.sort_bytes,
                                                            cells, points, count, 0, bits, stream);
  if (cells.selector == 1) std::swap(lists.cells[0], lists.cells[1]);
  if (points.selector == 1) std::swap(lists.points[0], lists.points[1]);
  return error;
}

}  // namespace

cudaError_t SortScratchBytes(int32_t points, size_t& bytes) {
  PointLists none{};
  const cudaError_t error = Sort(none, points, 32, nullptr);
  bytes = none.sort_bytes;
  return error;
}

cudaError_t LaunchInvert(BackwardParams& params, cudaStream_t stream) {
  if (params.grad_input == nullptr) return cudaSuccess;
  const Layer& layer = params.layer;
  const int64_t jobs = int64_t{layer.offset_groups} * CeilDiv(layer.taps(), kThreadTaps);
  const Grid grid{.blocks = CeilDiv(params.piece.positions, kThreads) * jobs,
                  .threads = kThreads,
                  .overlap = true};
  cudaError_t error = VisitDeviceFloating(layer.dtype, [&]<typename T>(std::type_identity<T>) {
    static_assert(sizeof(Share<T>) == 4 * sizeof(T), "as ShareBytes says");
    return LaunchKernel(Locate<T>, grid, params, stream);
  });
  if (error != cudaSuccess) return error;

  PointLists& lists = params.lists;
  const int32_t count = params.point_count();
  error = Sort(lists, count, std::bit_width(params.image_cells()), stream);
  if (error != cudaSuccess) return error;
  const MarkParams mark{.cells = lists.cells[0],
                        .points = lists.points[0],
                        .ranges = lists.ranges,
                        .count = count,
                        .image_cells = params.image_cells(),
                        .offset_groups = layer.offset_groups,
                        .planes = PlaneFinder(params)};
  return LaunchKernel(
      Mark, {.blocks = CeilDiv(count + 1, kThreads), .threads = kThreads, .overlap = true}, mark,
      stream);
}

}  // namespace deformd::conv::gpu
