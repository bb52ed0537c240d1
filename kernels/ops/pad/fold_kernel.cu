#include "kernels/ops/cuda/numeric.cuh"
#include "kernels/ops/pad/words.cuh"

namespace deformd::pad {
namespace {

// The whole warp sums an element that has very many readers, or a row of them that it can load
// side by side.
template <typename Index>
__device__ __forceinline__ bool IsCrowded(const ReaderRun<Index>& run) {
  const bool side_by_side = run.stride == 1 && run.along.step == 1;
  return run.runs * run.count() > (side_by_side && run.count() >= 24 ? 0 : 128);
}

// Adds an element of each of kLaps periods.
template <typename T, typename Sum, int kLaps, typename Index>
__device__ __forceinline__ void AddLaps(const T* from, Index step, Sum (&sums)[kLaps]) {
  from = Opaque(from);
#pragma unroll
  for (int lap = 0; lap < kLaps; ++lap) sums[lap] += Widen(__ldg(Ahead(from, lap, step)));
}

// Adds the readers of `input`, which `lanes` threads share.
template <typename T, typename Sum, int kLaps, typename Index>
__device__ __forceinline__ void AddReaders(const Job<Index>& job, const T* from, Index step,
                                           Index input, int lane, int lanes, Sum (&sums)[kLaps]) {
  for (Index which = 0, runs = 1; which < runs;) {
    const ReaderRun<Index> run = job.map.RunOf(input, which);
    runs = run.runs;
    // Lanes take whole runs if there are enough, after sharing the first to find that out.
    const bool own = which > 0 && runs > lanes;
#pragma unroll 2
    for (Index reader = own ? 0 : lane; reader < run.count(); reader += own ? 1 : lanes) {
      AddLaps(from + run[reader], step, sums);
    }
    const Index skipped = which == 0 ? 1 + lane : lanes;
    which += runs <= lanes ? 1 : skipped;
  }
}

// Writes the sums of the element at `position` in each of a thread's laps.
template <typename T, typename Index>
__device__ __forceinline__ void SumAlone(const Job<Index>& job, Share<Index> share,
                                         Index position) {
  ForEachRun<64 / sizeof(Wide<T>)>(share.laps, [&](int first, auto laps) {
    Wide<T> sums[laps] = {};
    AddReaders(job, Ahead(static_cast<const T*>(job.from), first, share.read_step), share.read_step,
               position, 0, 1, sums);
#pragma unroll
    for (int lap = 0; lap < laps; ++lap) {
      *Ahead(static_cast<T*>(job.to) + position, first + lap, share.write_step) =
          Narrow<T>(sums[lap]);
    }
  });
}

// The same for the lanes that are `crowded`, with the whole warp at work on each in turn.
template <typename T, typename Index>
__device__ __forceinline__ void SumWithWarp(const Job<Index>& job, Share<Index> share,
                                            Index position, unsigned crowded) {
  const int lane = ThreadIndex() % kWarpLanes;
  for (; crowded != 0; crowded &= crowded - 1) {
    const int owner = __ffs(static_cast<int>(crowded)) - 1;
    const Index input = __shfl_sync(kWholeWarp, position, owner);
    const Index step = __shfl_sync(kWholeWarp, share.read_step, owner);
    ForEachRun<8>(__shfl_sync(kWholeWarp, share.laps, owner), [&](int first, auto laps) {
      double sums[laps] = {};
      AddReaders(job, Ahead(static_cast<const T*>(job.from), first, step), step, input, lane,
                 kWarpLanes, sums);
#pragma unroll
      for (int lap = 0; lap < laps; ++lap) {
        const auto sum = static_cast<T>(SumLanes(sums[lap]));
        if (lane != owner) continue;
        *Ahead(static_cast<T*>(job.to) + input, first + lap, share.write_step) = sum;
      }
    });
  }
}

// Sums and writes a thread's word in kLaps periods.
template <int kLaps, typename T, int kSize, typename Index>
__device__ __forceinline__ void FoldLaps(const Job<Index>& job, const Share<Index>& share,
                                         const FewReaders<Index> (&readers)[kSize], const T* from,
                                         T* to) {
  Wide<T> sums[kSize][kLaps] = {};
  const auto has = [&](int element, int which) { return which < readers[element].count; };
  const auto add = [&](int element, int which) {
    AddLaps(from + readers[element].positions[which], share.read_step, sums[element]);
  };
  // The first readers of a word's elements, which nearly always exist, are loaded together.
  static_assert(kSize <= 2);
  if (has(0, 0) && has(kSize - 1, 0)) {
    for (int element = 0; element < kSize; ++element) add(element, 0);
  } else if (has(0, 0)) {
    add(0, 0);
  } else if (has(kSize - 1, 0)) {
    add(kSize - 1, 0);
  }
#pragma unroll
  for (int element = 0; element < kSize; ++element) {
    if (readers[element].count <= 1) continue;
#pragma unroll
    for (int which = 1; which < kFewReaders; ++which) {
      if (has(element, which)) add(element, which);
    }
  }

#pragma unroll
  for (int lap = 0; lap < kLaps; ++lap) {
    Vector<T, kSize> word;
#pragma unroll
    for (int element = 0; element < kSize; ++element) {
      word.elements[element] = Narrow<T>(sums[element][lap]);
    }
    if (kLaps > 1 || IsWhole<kSize>(job, share.position)) {
      StoreVector<Memory::kGlobal>(Ahead(to, lap, share.write_step), word);
    } else {
      StorePart(job, share.position, word);
    }
  }
}

// Overwrites the zeros that elements with more than a few readers got. It starts afresh, so that
// the kernel keeps nothing in registers for it.
template <typename T, typename Index>
__device__ __noinline__ void SumManyReaders(const Job<Index>& job, int32_t block) {
  constexpr int kSize = WordElements(sizeof(T));
  const Share<Index> share = ShareOf<Direction::kBackward, kSize>(job, block);
#pragma unroll 1
  for (Index position = share.position; position < share.position + kSize; ++position) {
    const bool exists = share.laps > 0 && position >= 0 && position < job.elements;
    const auto run = exists ? job.map.RunOf(position, 0) : ReaderRun<Index>{.runs = 0};
    const bool crowded = IsCrowded(run);
    if (run.runs * run.count() > kFewReaders && !crowded) SumAlone<T>(job, share, position);
    SumWithWarp<T>(job, share, position, __ballot_sync(kWholeWarp, crowded));
  }
}

template <typename T, typename Index>
__global__ void __launch_bounds__(kBlockThreads, 4) Fold(const __grid_constant__ Jobs<Index> jobs) {
  constexpr int kSize = WordElements(sizeof(T));
  constexpr int kInFlight = 8;
  const auto [job, block] = jobs.Find(BlockIndex());
  const Share<Index> share = ShareOf<Direction::kBackward, kSize>(job, block);
  const Index copy = job.map.CopyOf(share.position, kSize);
  const T* from = static_cast<const T*>(job.from);
  // While some lanes work out their readers, the others keep the memory busy.
  if (__any_sync(kWholeWarp, copy == kNoSource) && copy != kNoSource) {
#pragma unroll 1
    for (int lap = ThreadIndex() % 2; lap < min(share.laps, kInFlight); lap += 2) {
      PrefetchToL2(Ahead(from + copy, lap, share.read_step));
    }
  }
  FewReaders<Index> readers[kSize];
  bool has_many = false;
#pragma unroll
  for (int element = 0; element < kSize; ++element) {
    const Index position = share.position + element;
    if (share.laps == 0 || position < 0 || position >= job.elements) {
      readers[element].count = 0;
    } else if (copy != kNoSource) {
      readers[element].positions[0] = copy + element;
    } else {
      readers[element] = job.map.FewReadersOf(position);
      has_many |= readers[element].count > kFewReaders;
      if (readers[element].count > kFewReaders) readers[element].count = 0;
    }
  }
  T* to = static_cast<T*>(job.to) + share.position;
  ForEachRun<kInFlight>(share.laps, [&](int first, auto laps) {
    // Later readers wait on loads of their own, so the lanes share out a request for the next run.
    const auto ahead = static_cast<int>(kInFlight + threadIdx.x % kInFlight);
    if (laps > 1 && first + ahead < share.laps && readers[0].count > 0) {
      PrefetchToL2(Ahead(from + readers[0].positions[0], ahead, share.read_step));
    }
    FoldLaps<laps>(job, share, readers, Opaque(from), Opaque(to));
    from = Ahead(from, laps, share.read_step);
    to = Ahead(to, laps, share.write_step);
  });
  if (__any_sync(kWholeWarp, has_many)) SumManyReaders<T>(job, block);
}

}  // namespace

template <typename Index>
cudaError_t LaunchFold(const Jobs<Index>& jobs, DType dtype, cudaStream_t stream) {
  return VisitDeviceFloating(dtype, [&]<typename T>(std::type_identity<T>) {
    return LaunchKernel(Fold<T, Index>, {jobs.units(), kBlockThreads}, jobs, stream);
  });
}

template cudaError_t LaunchFold(const Jobs<int32_t>&, DType, cudaStream_t);
template cudaError_t LaunchFold(const Jobs<int64_t>&, DType, cudaStream_t);

}  // namespace deformd::pad
