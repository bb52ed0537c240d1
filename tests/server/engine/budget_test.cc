#include "server/engine/budget.h"

#include <deque>

#include "tests/support/status_matchers.h"

namespace deformd::server {
namespace {

constexpr absl::Time kStart = absl::UnixEpoch();

auto IsBusy() { return FailsWith(absl::StatusCode::kResourceExhausted); }

TEST(Budget, SteadySmallTrafficCannotStarveALargeRequest) {
  Budget budget(100);
  std::deque<Budget::Share> small;
  const auto fill = [&] {
    for (bool room = true; room;) {
      absl::StatusOr<Budget::Share> share = budget.Reserve(10, kStart);
      room = share.ok();
      if (room) small.push_back(*std::move(share));
    }
  };
  fill();
  EXPECT_THAT(budget.Reserve(80, kStart), IsBusy());
  // Every one that ends is replaced at once, if the budget allows.
  for (int ended = 0; ended < 10; ++ended) {
    small.pop_front();
    fill();
  }
  EXPECT_EQ(small.size(), 2);
  EXPECT_OK(budget.Reserve(80, kStart));
  fill();
  EXPECT_EQ(small.size(), 10);
}

TEST(Budget, AClaimEndsWhenItsClientStopsTrying) {
  Budget budget(100);
  const auto held = budget.Reserve(30, kStart);
  EXPECT_THAT(budget.Reserve(80, kStart - absl::Seconds(1)), IsBusy());
  EXPECT_THAT(budget.Reserve(80, kStart), IsBusy());
  const absl::Time expiry = kStart + Budget::kClaimTime;
  EXPECT_THAT(budget.Reserve(21, expiry - absl::Nanoseconds(1)), IsBusy());
  EXPECT_OK(budget.Reserve(21, expiry));
}

}  // namespace
}  // namespace deformd::server
