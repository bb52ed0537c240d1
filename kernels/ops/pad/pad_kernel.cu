#include <array>
#include <bit>

#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/pad/words.cuh"

namespace deformd::pad {
namespace {

template <typename Unit>
__device__ __forceinline__ Unit FillOf(uint64_t pattern) {
  if constexpr (sizeof(Unit) > sizeof(pattern)) {
    return {pattern, pattern};
  } else {
    return static_cast<Unit>(pattern);
  }
}

template <typename Unit, typename Index>
__global__ void __launch_bounds__(kBlockThreads) Pad(const __grid_constant__ Jobs<Index> jobs) {
  constexpr int kSize = WordElements(sizeof(Unit));
  const auto [job, block] = jobs.Find(BlockIndex());
  const Share<Index> share = ShareOf<Direction::kForward, kSize>(job, block);
  if (share.laps == 0) return;
  const Unit fill = FillOf<Unit>(job.fill);

  const Index copy = job.map.CopyOf(share.position, kSize);
  const Unit* sources[kSize];
  bool fills[kSize];
#pragma unroll
  for (int element = 0; element < kSize; ++element) {
    const Index position = std::clamp<Index>(share.position + element, 0, job.elements - 1);
    const Index source = copy != kNoSource ? copy + element : job.map.SourceOf(position);
    fills[element] = source == kNoSource;
    sources[element] = Opaque(static_cast<const Unit*>(job.from) + source);
  }
  const auto load = [&](int lap) {
    Vector<Unit, kSize> word;
#pragma unroll
    for (int element = 0; element < kSize; ++element) {
      word.elements[element] =
          fills[element] ? fill : __ldg(Ahead(sources[element], lap, share.read_step));
    }
    return word;
  };
  if (!IsWhole<kSize>(job, share.position)) return StorePart(job, share.position, load(0));

  Unit* to = Opaque(static_cast<Unit*>(job.to) + share.position);
  constexpr int kInFlight = std::min<int>(8, 64 / (kSize * sizeof(Unit)));
  ForEachRun<kInFlight>(share.laps, [&](int /*first*/, auto laps) {
    Vector<Unit, kSize> words[laps];
#pragma unroll
    for (int lap = 0; lap < laps; ++lap) words[lap] = load(lap);
#pragma unroll
    for (int lap = 0; lap < laps; ++lap)
      StoreVector<Memory::kGlobal>(Ahead(to, lap, share.write_step), words[lap]);
#pragma unroll
    for (const Unit*& source : sources) source = Ahead(source, laps, share.read_step);
    to = Ahead(to, laps, share.write_step);
  });
}

}  // namespace

template <typename Index>
cudaError_t LaunchPad(const Jobs<Index>& jobs, int unit_bytes, cudaStream_t stream) {
  const std::array kernels = {Pad<uint8_t, Index>, Pad<uint16_t, Index>, Pad<uint32_t, Index>,
                              Pad<uint64_t, Index>, Pad<ulonglong2, Index>};
  return LaunchKernel(kernels[std::countr_zero<unsigned>(unit_bytes)],
                      {jobs.units(), kBlockThreads}, jobs, stream);
}

template cudaError_t LaunchPad(const Jobs<int32_t>&, int, cudaStream_t);
template cudaError_t LaunchPad(const Jobs<int64_t>&, int, cudaStream_t);

}  // namespace deformd::pad
