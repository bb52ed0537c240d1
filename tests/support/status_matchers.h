#pragma once

#include <string>
#include <utility>

#include <absl/status/statusor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace deformd {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr with this code whose message contains all of `parts`.
template <typename... Parts>
auto FailsWith(absl::StatusCode code, const Parts&... parts) {
  using testing::Property;
  return testing::ResultOf([](const auto& result) { return StatusOf(result); },
                           testing::AllOf(Property("code", &absl::Status::code, code),
                                          Property("message", &absl::Status::message,
                                                   testing::HasSubstr(std::string(parts)))...));
}

template <typename... Parts>
auto IsInvalid(const Parts&... parts) {
  return FailsWith(absl::StatusCode::kInvalidArgument, parts...);
}

}  // namespace deformd

#define ASSERT_OK(expression) ASSERT_EQ(::deformd::StatusOf(expression), ::absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::deformd::StatusOf(expression), ::absl::OkStatus())

#define ASSERT_OK_AND_ASSIGN(target, expression) \
  DEFORMD_ASSIGN(GTEST_CONCAT_TOKEN_(result_, __LINE__), target, expression)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define DEFORMD_ASSIGN(result, target, expression) \
  auto result = (expression);                      \
  ASSERT_OK(result);                               \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
