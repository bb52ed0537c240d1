#pragma once

#include <string>
#include <string_view>

#include <absl/status/status.h>
#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

namespace deformd {

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The same error, its message led by `context`.
inline absl::Status WithContext(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

// Someone else's text, made safe for a message or a log line: quoted, escaped and short.
inline std::string Quote(std::string_view text) {
  constexpr size_t kMaxLength = 64;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kMaxLength)),
                      text.size() > kMaxLength ? "...'" : "'");
}

}  // namespace deformd
