#include "proto/convert.h"

#include <algorithm>
#include <cstring>
#include <random>

#include <absl/functional/overload.h>
#include <absl/strings/ascii.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

constexpr std::string_view kRetryPayload = "deformd/retry-after";

// The messages' enumerations follow the core's order, after their UNSPECIFIED.
template <typename Enum>
constexpr int WireNumber(Enum value) {
  return static_cast<int>(value) + 1;
}
static_assert(WireNumber(DType::kBool) == v1::DATA_TYPE_BOOL);
static_assert(WireNumber(DType::kInt8) == v1::DATA_TYPE_INT8);
static_assert(WireNumber(DType::kBFloat16) == v1::DATA_TYPE_BFLOAT16);
static_assert(kDTypes.size() == v1::DataType_MAX);
static_assert(WireNumber(AttributeType::kBool) == v1::ATTRIBUTE_TYPE_BOOL);
static_assert(WireNumber(AttributeType::kChoice) == v1::AttributeType_MAX);

template <typename Enum>
absl::StatusOr<Enum> FromWireNumber(int number, int last, std::string_view field) {
  if (number < 1 || number > last) {
    return InvalidArgument("has ", field, " number ", number, ", expected 1 to ", last);
  }
  return static_cast<Enum>(number - 1);
}

}  // namespace

v1::DataType ToProto(DType dtype) { return static_cast<v1::DataType>(WireNumber(dtype)); }

absl::StatusOr<DType> FromProto(v1::DataType dtype) {
  return FromWireNumber<DType>(dtype, v1::DataType_MAX, "dtype");
}

void SetSpec(const TensorSpec& spec, v1::Tensor& tensor) {
  tensor.set_dtype(ToProto(spec.dtype));
  tensor.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

absl::StatusOr<TensorSpec> SpecFromProto(const v1::Tensor& tensor) {
  ABSL_ASSIGN_OR_RETURN(const DType dtype, FromProto(tensor.dtype()));
  TensorSpec spec{dtype, Shape(tensor.shape().begin(), tensor.shape().end())};
  ABSL_RETURN_IF_ERROR(spec.Validate());
  return spec;
}

void SetDigest(const Digest& digest, v1::Tensor& tensor) {
  tensor.set_sha256(std::string_view(reinterpret_cast<const char*>(digest.data()), digest.size()));
}

absl::StatusOr<std::optional<Digest>> DigestFromProto(const v1::Tensor& tensor) {
  const std::string_view bytes = tensor.sha256();
  if (bytes.empty()) return std::nullopt;
  Digest digest;
  if (bytes.size() != digest.size()) {
    return InvalidArgument("has a digest of ", bytes.size(), " bytes, expected ", digest.size());
  }
  std::memcpy(digest.data(), bytes.data(), digest.size());
  return digest;
}

v1::AttributeValue ToProto(const AttributeValue& value) {
  v1::AttributeValue message;
  std::visit(absl::Overload([&](bool flag) { message.set_bool_value(flag); },
                            [&](int64_t number) { message.set_int_value(number); },
                            [&](uint64_t number) { message.set_uint_value(number); },
                            [&](double number) { message.set_float_value(number); },
                            [&](const std::string& text) { message.set_string_value(text); },
                            [&](const Ints& list) {
                              message.mutable_ints_value()->mutable_values()->Assign(list.begin(),
                                                                                     list.end());
                            }),
             value);
  return message;
}

absl::StatusOr<AttributeValue> FromProto(const v1::AttributeValue& value) {
  switch (value.value_case()) {
    case v1::AttributeValue::kBoolValue:
      return value.bool_value();
    case v1::AttributeValue::kIntValue:
      return value.int_value();
    case v1::AttributeValue::kUintValue:
      return value.uint_value();
    case v1::AttributeValue::kFloatValue:
      return value.float_value();
    case v1::AttributeValue::kStringValue:
      return std::string(value.string_value());
    case v1::AttributeValue::kIntsValue:
      return Ints(value.ints_value().values().begin(), value.ints_value().values().end());
    case v1::AttributeValue::VALUE_NOT_SET:
      break;
  }
  return InvalidArgument("has no value");
}

v1::AttributeType ToProto(AttributeType type) {
  return static_cast<v1::AttributeType>(WireNumber(type));
}

absl::StatusOr<AttributeType> FromProto(v1::AttributeType type) {
  return FromWireNumber<AttributeType>(type, v1::AttributeType_MAX, "type");
}

google::protobuf::Duration ToProto(absl::Duration duration) {
  constexpr absl::Duration kLongest = absl::Seconds(315'576'000'000);
  duration = std::clamp(duration, -kLongest, kLongest);
  google::protobuf::Duration message;
  message.set_seconds(absl::IDivDuration(duration, absl::Seconds(1), &duration));
  message.set_nanos(static_cast<int32_t>(absl::ToInt64Nanoseconds(duration)));
  return message;
}

absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

bool IsRequestId(std::string_view text) {
  return text.size() <= kMaxRequestIdLength && std::ranges::all_of(text, absl::ascii_isgraph);
}

void SetRetryHint(absl::Duration wait, absl::Status& status) {
  if (wait <= absl::ZeroDuration()) return;
  status.SetPayload(kRetryPayload, absl::Cord(absl::FormatDuration(wait)));
}

absl::Duration RetryHintOf(const absl::Status& status) {
  const std::optional<absl::Cord> text = status.GetPayload(kRetryPayload);
  absl::Duration wait;
  return text && absl::ParseDuration(std::string(*text), &wait) ? wait : absl::ZeroDuration();
}

void SetStatus(const absl::Status& status, v1::Result& result) {
  result.set_code(static_cast<int32_t>(status.code()));
  result.set_message(status.message());
  if (const absl::Duration wait = RetryHintOf(status); wait > absl::ZeroDuration()) {
    *result.mutable_retry_after() = ToProto(wait);
  }
}

absl::Status StatusFromProto(const v1::Result& result) {
  const bool known = result.code() >= 0 && result.code() <= grpc::UNAUTHENTICATED;
  absl::Status status(
      known ? static_cast<absl::StatusCode>(result.code()) : absl::StatusCode::kUnknown,
      result.message());
  SetRetryHint(FromProto(result.retry_after()), status);
  return status;
}

std::string RandomName() {
  std::random_device random;
  std::string name;
  while (name.size() < 32) absl::StrAppend(&name, absl::Hex(random(), absl::kZeroPad8));
  return name;
}

std::optional<std::span<std::byte>> CopyCord(const absl::Cord& cord, std::span<std::byte> target) {
  if (cord.size() > target.size()) return std::nullopt;
  return target.subspan(
      absl::CopyCordToSpan(cord, {reinterpret_cast<char*>(target.data()), target.size()}));
}

absl::Cord ShareAsCord(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  return absl::MakeCordFromExternal({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                                    [owner = std::move(owner)] {});
}

}  // namespace deformd
