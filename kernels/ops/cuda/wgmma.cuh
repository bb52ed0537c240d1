#pragma once

// Hopper's warpgroup matrix instruction.

#include <cstdint>
#include <type_traits>

#include <cuda_fp16.h>

// PTX wants each accumulator spelt out.
// clang-format off
#define DEFORMD_LIST_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define DEFORMD_LIST_128 DEFORMD_LIST_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, " \
  "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define DEFORMD_LIST_256 DEFORMD_LIST_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, " \
  "%81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, " \
  "%99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, " \
  "%114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define DEFORMD_REST_64 "{%32, %33, %34, %35}, %36"
#define DEFORMD_REST_128 "{%64, %65, %66, %67}, %68"
#define DEFORMD_REST_256 "{%128, %129, %130, %131}, %132"
#define DEFORMD_SUMS_8(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define DEFORMD_SUMS_32(i) \
  DEFORMD_SUMS_8(i), DEFORMD_SUMS_8((i) + 4), DEFORMD_SUMS_8((i) + 8), DEFORMD_SUMS_8((i) + 12)
#define DEFORMD_SUMS_64(i) DEFORMD_SUMS_32(i), DEFORMD_SUMS_32((i) + 16)
#define DEFORMD_SUMS_128(i) DEFORMD_SUMS_64(i), DEFORMD_SUMS_64((i) + 32)
#define DEFORMD_SUMS_256(i) DEFORMD_SUMS_128(i), DEFORMD_SUMS_128((i) + 64)
#define DEFORMD_WGMMA_OF(n, type)                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type     \
               " {" DEFORMD_LIST_##n "}, " DEFORMD_REST_##n ", 1, 1, 1, 0;"        \
               : DEFORMD_SUMS_##n(0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))
#define DEFORMD_WGMMA(n)                                                             \
  if constexpr (2 * kSums == (n) && std::is_same_v<T, __half>) DEFORMD_WGMMA_OF(n, "f16"); \
  if constexpr (2 * kSums == (n) && !std::is_same_v<T, __half>) DEFORMD_WGMMA_OF(n, "bf16")
// clang-format on

namespace deformd {

// Starts sums (64 x N) += a (64 x 16) times b (16 x N) for a warpgroup, where N is 2 kSums. `b` is
// the shared memory address, in units of 16 bytes, of N swizzled 128-byte rows. The operands are
// float16 if T is, and else bfloat16.
template <typename T, int kSums>
__device__ __forceinline__ void Wgmma(const uint32_t (&a)[4], uint32_t b, float (&sums)[kSums]) {
  static_assert(kSums == 32 || kSums == 64 || kSums == 128);
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowStride = uint64_t{8 * 128 / 16} << 32;
  const uint64_t descriptor = kSwizzle128 | kEightRowStride | b;
  DEFORMD_WGMMA(64);
  DEFORMD_WGMMA(128);
  DEFORMD_WGMMA(256);
}

// Comes between writing operands or sums and the Wgmma that reads them.
__device__ __forceinline__ void WgmmaFence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Waits for every Wgmma that the warp has started.
__device__ __forceinline__ void WgmmaWait() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from moving a use of these registers across a fence or a wait.
template <typename Word, int kCount>
__device__ __forceinline__ void PinRegisters(Word (&words)[kCount]) {
#pragma unroll
  for (Word& word : words) {
    if constexpr (std::is_same_v<Word, float>) {
      asm volatile("" : "+f"(word));
    } else {
      asm volatile("" : "+r"(word));
    }
  }
}

}  // namespace deformd
