#pragma once

// For loops in portable code that usually run a few times, which the CUDA compiler would unroll.
#ifdef __CUDA_ARCH__
#define DEFORMD_NO_UNROLL _Pragma("unroll 1")
#else
#define DEFORMD_NO_UNROLL
#endif
