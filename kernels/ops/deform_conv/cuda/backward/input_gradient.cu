// grad_input as a gather. A thread sums the lists on both sides of the edge between two pixels of a
// row, and a pixel is then the sum of two neighbouring threads' ends.

#include <algorithm>
#include <bit>

#include "kernels/ops/deform_conv/cuda/backward/edge_sums.cuh"

namespace deformd::conv::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kRowEdges = 16;  // In a tile, which has a pixel fewer.
constexpr int kBankPadding = 4;
constexpr int kWindowThreads = 64;

template <typename T, typename Stored>
constexpr int kResident = kLean<T, Stored> ? 4 : 2;

// The grids go through chunks of vectors, tiles across, tiles down and images.
struct GatherParams {
  BackwardParams slice;
  PlaneFinder planes;
  Divisor32 lanes;  // Adjacent threads that take the vectors of one chunk.
  Divisor32 chunks;
  int32_t tile_width;
  int32_t tile_height;
  Divisor32 tiles_across;
  Divisor32 tiles_down;
};

template <typename T, typename Stored>
__global__ void __launch_bounds__(kWindowThreads)
    SumWindows(const __grid_constant__ GatherParams gather) {
  TakeTurn();
  const BackwardParams& params = gather.slice;
  const PointLists& lists = params.lists;
  const int32_t group_vectors = params.blocking.offset_group_vectors.value();
  const int64_t job = (int64_t{BlockIndex()} * kWindowThreads + ThreadIndex()) / 2;
  if (job / group_vectors >= params.point_count() / lists.window) return;
  const auto first = static_cast<int32_t>(job / group_vectors * lists.window);
  const int32_t last = first + lists.window - 1;
  const uint32_t cell = lists.cells[0][first];
  const auto [image, group] = gather.planes.Find(lists.points[0][first]);
  const auto [last_image, last_group] = gather.planes.Find(lists.points[0][last]);
  const bool one_list =
      (cell == lists.cells[0][last]) & (image == last_image) & (group == last_group);
  if (!one_list || cell == params.image_cells()) return;

  const bool from_above = ThreadIndex() % 2 == 1;
  EdgeSums<T, Stored> sums(params,
                           group * group_vectors + static_cast<int32_t>(job % group_vectors));
  sums.template AddPoints<8>({first, last + 1}, {}, from_above);
  StoreVectors(sums.WindowSums(first, from_above), sums.at);
}

// Writes one vector's channels of one pixel.
template <typename T>
__device__ __forceinline__ void WritePixel(const BackwardParams& params, const Pixel& pixel,
                                           int32_t vector, Wide<T> (&sums)[Vector<T>::kSize]) {
  const Layer& layer = params.layer;
  const Piece& piece = params.piece;
  const auto [channel, count] = params.blocking.SourceOf(vector);
  const int64_t plane = piece.extent.pixels();
  const int64_t in_plane = int64_t{pixel.y} * piece.extent.width + pixel.x;
  const int64_t stride = layer.channels_last ? 1 : plane;
  const int64_t first = pixel.image * plane * layer.channels + channel * stride +
                        (layer.channels_last ? in_plane * layer.channels : in_plane);
  if (params.input_sums != nullptr) {
    Wide<T>* const earlier = static_cast<Wide<T>*>(params.input_sums) + first;
#pragma unroll
    for (int i = 0; i < Vector<T>::kSize; ++i) {
      if (i < count && piece.first_position > 0) sums[i] += earlier[i * stride];
    }
    if (piece.first_position + piece.positions < piece.out_pixels.value()) {
#pragma unroll
      for (int i = 0; i < Vector<T>::kSize; ++i) {
        if (i < count) earlier[i * stride] = sums[i];
      }
      return;
    }
  }
  T* const to = static_cast<T*>(params.grad_input) + first;
  if (stride == 1 && count == Vector<T>::kSize && IsVectorAligned(to)) {
    return StoreVectors(to, sums);
  }
#pragma unroll
  for (int i = 0; i < Vector<T>::kSize; ++i) {
    if (i < count) to[i * stride] = Narrow<T>(sums[i]);
  }
}

template <typename T, typename Stored>
__global__ void __launch_bounds__(kThreads, kResident<T, Stored>)
    Gather(const __grid_constant__ GatherParams gather) {
  constexpr int kChannels = Vector<T>::kSize;
  // (lanes, two ends, channels, edges), with padding that spreads the lanes over the banks.
  __shared__ Wide<T> all_ends[2 * kChannels * kThreads + kBankPadding * kStepVectors];
  const BackwardParams& params = gather.slice;
  const Piece& piece = params.piece;
  const int32_t tile = ReverseBlockIndex() / gather.chunks;
  const int32_t first_vector = ReverseBlockIndex() % gather.chunks * gather.lanes.value();
  const Pixel first = {tile / gather.tiles_across / gather.tiles_down,
                       tile / gather.tiles_across % gather.tiles_down * gather.tile_height,
                       tile % gather.tiles_across * gather.tile_width};
  const int32_t width = min(gather.tile_width, piece.extent.width - first.x);
  const int edges = kThreads / gather.lanes;
  int lane = ThreadIndex() % gather.lanes;
  int edge = ThreadIndex() / gather.lanes;
  const auto pixel = [&] {
    return Pixel{first.image, first.y + edge / kRowEdges, first.x + edge % kRowEdges};
  };
  const auto within = [&](int32_t across) {
    return first_vector + lane < params.blocking.pixel_vectors && pixel().y < piece.extent.height &&
           edge % kRowEdges < across;
  };
  const auto ends = [&] { return all_ends + lane * (2 * kChannels * edges + kBankPadding) + edge; };

  const int32_t groups = params.layer.offset_groups;
  const int64_t row_lists = int64_t{piece.extent.width + 1} * groups;
  const ListRange* const above =
      params.lists.ranges +
      (int64_t{first.image} * (piece.extent.height + 1) + pixel().y) * row_lists +
      int64_t{pixel().x} * groups + (first_vector + lane) / params.blocking.offset_group_vectors;
  // The two rows that read a cell do so at the same time, so that one of them finds it in L1.
  const bool above_first = pixel().y % 2 == 1;
  EdgeSums<T, Stored> sums(params, first_vector + lane);
  TakeTurn();
  ListRange lists[2] = {};
  LoadIf(within(width + 1), above + (above_first ? 0 : row_lists), lists[0]);
  LoadIf(within(width + 1), above + (above_first ? row_lists : 0), lists[1]);
  sums.template AddLists<kLean<T, Stored> ? 3 : 4>(lists[0], lists[1], above_first);
#pragma unroll
  for (int i = 0; i < 2 * kChannels; ++i) ends()[i * edges] = sums.at[i];
  // The parts between an image's first and last leave alone what they do not reach.
  const bool between =
      piece.first_position > 0 && piece.first_position + piece.positions < piece.out_pixels.value();
  if (!__syncthreads_or(lists[0].end > 0 || lists[1].end > 0 || !between)) return;

  // A warp writes along the axis that is contiguous.
  if (!params.layer.channels_last) {
    lane = ThreadIndex() / edges;
    edge = ThreadIndex() % edges;
  }
  if (!within(width)) return;
  Wide<T> values[kChannels];
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    values[i] = ends()[(kChannels + i) * edges] + ends()[i * edges + 1];
  }
  WritePixel<T>(params, pixel(), first_vector + lane, values);
}

GatherParams PlanGather(const BackwardParams& params) {
  const Extent& extent = params.piece.extent;
  const int32_t lanes =
      std::min<int32_t>(kStepVectors, std::bit_ceil<uint32_t>(params.blocking.pixel_vectors));
  const int32_t width = CeilDiv(extent.width, CeilDiv(extent.width, kRowEdges - 1));
  const int32_t height = kThreads / lanes / kRowEdges;
  return {.slice = params,
          .planes = PlaneFinder(params),
          .lanes = Divisor32(lanes),
          .chunks = Divisor32(CeilDiv(params.blocking.pixel_vectors, lanes)),
          .tile_width = width,
          .tile_height = height,
          .tiles_across = Divisor32(CeilDiv(extent.width, width)),
          .tiles_down = Divisor32(CeilDiv(extent.height, height))};
}

}  // namespace

cudaError_t LaunchInputGradient(const BackwardParams& params, cudaStream_t stream) {
  if (params.grad_input == nullptr) return cudaSuccess;
  const GatherParams gather = PlanGather(params);
  const int64_t window_jobs = int64_t{params.point_count() / params.lists.window} * 2 *
                              params.blocking.offset_group_vectors.value();
  const Grid windows{
      .blocks = CeilDiv(window_jobs, kWindowThreads), .threads = kWindowThreads, .overlap = true};
  const int64_t tiles =
      int64_t{params.images} * gather.tiles_down.value() * gather.tiles_across.value();
  return VisitStoredTypes(params, [&]<typename T, typename Stored> {
    const cudaError_t error = LaunchKernel(SumWindows<T, Stored>, windows, gather, stream);
    if (error != cudaSuccess) return error;
    return LaunchKernel(
        Gather<T, Stored>,
        {.blocks = tiles * gather.chunks.value(), .threads = kThreads, .overlap = true}, gather,
        stream);
  });
}

}  // namespace deformd::conv::gpu
