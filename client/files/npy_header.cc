#include "client/files/npy_header.h"

#include <algorithm>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "kernels/core/error.h"

namespace deformd {
namespace {

// numpy's code for each type, in the order of the enumerators. It has none for bfloat16.
constexpr std::array<std::string_view, kDTypes.size()> kCodes = {
    "b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"};

// The text that follows `'key':`, or "" if the dictionary lacks the key.
std::string_view ValueOf(std::string_view key, std::string_view dictionary) {
  for (const std::string_view quote : {"'", "\""}) {
    const std::string quoted = absl::StrCat(quote, key, quote);
    const size_t start = dictionary.find(quoted);
    if (start == std::string_view::npos) continue;
    auto rest = absl::StripLeadingAsciiWhitespace(dictionary.substr(start + quoted.size()));
    if (absl::ConsumePrefix(&rest, ":")) return absl::StripLeadingAsciiWhitespace(rest);
  }
  return "";
}

// What lies between the `open` that starts `text` and the next `close`.
std::optional<std::string_view> Between(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) return std::nullopt;
  return text.substr(1, end - 1);
}

std::optional<Shape> ParseShape(std::string_view text) {
  const std::optional<std::string_view> sizes = Between(text, '(', ')');
  if (!sizes) return std::nullopt;
  Shape shape;
  for (const std::string_view size : absl::StrSplit(*sizes, ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers as 3L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back())) return std::nullopt;
  }
  return shape;
}

absl::Status Unsupported(std::string_view what) {
  return InvalidArgument("it holds ", what, ", expected bool, integers or 16- to 64-bit floats");
}

absl::StatusOr<DType> ParseCode(std::string_view code) {
  if (code.empty()) return Unsupported("no type");
  const auto* found = std::ranges::find(kCodes, code);
  if (found != kCodes.end()) return static_cast<DType>(found - kCodes.begin());
  if (code == "V2") {
    return InvalidArgument("it holds 2-byte elements of no stated type ('V2'); ",
                           "if they are bfloat16, save them as .safetensors");
  }
  constexpr std::pair<char, std::string_view> kKinds[] = {
      {'O', "Python objects"}, {'c', "complex numbers"}, {'U', "strings"},     {'S', "strings"},
      {'M', "dates"},          {'m', "time spans"},      {'f', "long doubles"}};
  const auto* kind = std::ranges::find(kKinds, code.front(), [](auto& pair) { return pair.first; });
  const std::string_view what = kind == std::end(kKinds) ? "another type" : kind->second;
  return Unsupported(absl::StrCat(what, " (", Quote(code), ")"));
}

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view text) {
  const std::string_view type = ValueOf("descr", text);
  if (type.starts_with('[')) return Unsupported("structured records");
  std::optional<std::string_view> code = Between(type, '\'', '\'');
  if (!code) code = Between(type, '"', '"');
  const std::string_view order = ValueOf("fortran_order", text);
  const std::optional<Shape> shape = ParseShape(ValueOf("shape", text));
  if (!code || !shape || !(order.starts_with("True") || order.starts_with("False"))) {
    return InvalidArgument("its header is ", Quote(text),
                           ", expected a dictionary of descr, fortran_order and shape");
  }

  NpyHeader header{.spec = {.shape = *shape},
                   .big_endian = code->starts_with('>'),
                   .fortran_order = order.starts_with("True")};
  if (code->find_first_of("<>|=") == 0) code->remove_prefix(1);
  ABSL_ASSIGN_OR_RETURN(header.spec.dtype, ParseCode(*code));
  if (const absl::Status valid = header.spec.Validate(); !valid.ok()) {
    return InvalidArgument("its array ", valid.message());
  }
  return header;
}

std::string NpyHeaderText(const TensorSpec& spec) {
  return absl::StrCat("{'descr': '", SizeOf(spec.dtype) == 1 ? "|" : "<",
                      kCodes[static_cast<int>(spec.dtype)], "', 'fortran_order': False, 'shape': (",
                      absl::StrJoin(spec.shape, ", "), spec.rank() == 1 ? "," : "", "), }");
}

}  // namespace deformd
