#pragma once

// What nvcc declares and clang does not, so that clang-tidy can read the kernels.

template <typename T>
__attribute__((device)) void __stwb(T* to, T value);
