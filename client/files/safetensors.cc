#include "client/files/safetensors.h"

#include <algorithm>
#include <array>
#include <vector>

#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "kernels/core/error.h"

namespace deformd {
namespace {

using nlohmann::json;
using Entry = SafetensorsIndex::Entry;

constexpr int kPrefixBytes = 8;                    // The header's length.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";

// In the order of the enumerators.
constexpr std::array<std::string_view, kDTypes.size()> kTypeNames = {
    "BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"};

// A list of sizes or offsets. Anything else in it comes back as -1.
Shape SizesOf(const json& list) {
  Shape sizes;
  for (const json& size : list.get_ref<const json::array_t&>()) {
    const bool fits = size.is_number_unsigned() && size.get<uint64_t>() <= kMaxTensorBytes;
    sizes.push_back(fits ? size.get<int64_t>() : -1);
  }
  return sizes;
}

absl::StatusOr<SafetensorsIndex> ParseHeader(std::string_view text, int64_t data_offset) try {
  SafetensorsIndex index;
  const json header = json::parse(text);
  for (const auto& [key, value] : header.get_ref<const json::object_t&>()) {
    if (key == kMetadataKey) {
      if (!value.is_null()) value.get_to(index.metadata);
      continue;
    }
    const Shape range = SizesOf(value.at("data_offsets"));
    if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
      return InvalidArgument("tensor ", Quote(key), " has data_offsets that are no byte range");
    }
    index.entries[key] = {value.at("dtype"), SizesOf(value.at("shape")), data_offset + range[0],
                          data_offset + range[1]};
  }
  return index;
} catch (const json::exception& error) {
  return InvalidArgument("its header is damaged: ",
                         absl::CHexEscape(std::string_view(error.what()).substr(0, 200)));
}

absl::StatusOr<TensorSpec> SpecOf(const Entry& entry) {
  const auto* type = std::ranges::find(kTypeNames, entry.dtype);
  if (type == kTypeNames.end()) {
    return InvalidArgument("has type ", Quote(entry.dtype), ", expected one of ",
                           absl::StrJoin(kTypeNames, ", "));
  }
  TensorSpec spec{static_cast<DType>(type - kTypeNames.begin()), entry.shape};
  ABSL_RETURN_IF_ERROR(spec.Validate());
  if (entry.end - entry.begin != spec.bytes()) {
    return InvalidArgument("has ", entry.end - entry.begin, " bytes, expected ", spec.bytes(),
                           " for ", spec);
  }
  return spec;
}

}  // namespace

absl::StatusOr<SafetensorsIndex> ReadSafetensorsIndex(InputFile& file) {
  ABSL_ASSIGN_OR_RETURN(const uint64_t length, file.ReadInteger(0, kPrefixBytes));
  if (length > kMaxHeaderBytes) {
    return InvalidArgument("its header claims ", length, " bytes, expected at most ",
                           kMaxHeaderBytes);
  }
  const int64_t header_offset = kPrefixBytes;
  ABSL_ASSIGN_OR_RETURN(const std::string text, file.ReadText(header_offset, length));
  int64_t end = header_offset + length;
  ABSL_ASSIGN_OR_RETURN(SafetensorsIndex index, ParseHeader(text, end));
  for (const auto& [key, entry] : index.entries) end = std::max(end, entry.end);
  ABSL_RETURN_IF_ERROR(file.ExpectSize(end));
  return index;
}

absl::StatusOr<HostTensor> ReadSafetensor(InputFile& file, const SafetensorsIndex& index,
                                          std::string_view key) {
  const auto found = index.entries.find(key);
  if (found == index.entries.end()) return InvalidArgument("it has no tensor ", Quote(key));
  const absl::StatusOr<TensorSpec> spec = SpecOf(found->second);
  if (!spec.ok()) return InvalidArgument("tensor ", Quote(key), " ", spec.status().message());
  return file.ReadTensor(found->second.begin, *spec);
}

absl::Status WriteSafetensors(const ByName<HostTensor>& tensors, StagedFile& file) {
  // The format allows no gaps, so the widest elements go first to keep every tensor aligned.
  std::vector<std::pair<std::string, HostTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& named) { return SizeOf(named.second.dtype()); });
  json header = json::object();
  std::vector<std::span<const std::byte>> pieces(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t begin = std::exchange(offset, offset + tensor.spec().bytes());
    header[name] = {{"dtype", kTypeNames[static_cast<int>(tensor.dtype())]},
                    {"shape", Ints(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", Ints{begin, offset}}};
    pieces.push_back(tensor.bytes());
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append(-text.size() % kPrefixBytes, ' ');
  const uint64_t length = text.size();
  pieces[0] = std::as_bytes(std::span(&length, 1));
  pieces[1] = std::as_bytes(std::span(text));
  return file.Write(pieces);
}

}  // namespace deformd
