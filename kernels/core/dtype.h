#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace deformd {

enum class DType : uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int size;
};

// In the order of the enumerators.
inline constexpr std::array<DTypeInfo, 13> kDTypes = {{
    {DType::kBool, "bool", 1},
    {DType::kUint8, "uint8", 1},
    {DType::kUint16, "uint16", 2},
    {DType::kUint32, "uint32", 4},
    {DType::kUint64, "uint64", 8},
    {DType::kInt8, "int8", 1},
    {DType::kInt16, "int16", 2},
    {DType::kInt32, "int32", 4},
    {DType::kInt64, "int64", 8},
    {DType::kFloat16, "float16", 2},
    {DType::kBFloat16, "bfloat16", 2},
    {DType::kFloat32, "float32", 4},
    {DType::kFloat64, "float64", 8},
}};

inline constexpr std::array kFloatingDTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                               DType::kFloat64};

constexpr int SizeOf(DType dtype) { return kDTypes[static_cast<int>(dtype)].size; }
constexpr std::string_view NameOf(DType dtype) { return kDTypes[static_cast<int>(dtype)].name; }
constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool IsHalfPrecision(DType dtype) { return IsFloating(dtype) && SizeOf(dtype) == 2; }

std::optional<DType> DTypeNamed(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(NameOf(dtype));
}

}  // namespace deformd
