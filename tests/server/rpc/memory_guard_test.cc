#include "server/rpc/memory_guard.h"

#include <gtest/gtest.h>

namespace deformd::server {
namespace {

constexpr int64_t kQuota = 1600;
constexpr int64_t kRest = 5000;
constexpr int64_t kFull = kRest + 2800;
constexpr absl::Time kStart = absl::UnixEpoch();
constexpr absl::Duration kStall = absl::Seconds(30);

TEST(HeadroomTest, AllowsWhatIsLeftOfAQuotaAndThreeQuarters) {
  Headroom headroom(kQuota, kRest);
  EXPECT_EQ(headroom.Allow(kRest, kStart), 2800);
  EXPECT_EQ(headroom.Allow(kFull - 100, kStart), 100);
  EXPECT_EQ(headroom.Allow(kFull - 99, kStart), 0);
  EXPECT_EQ(headroom.Allow(kRest + 500, kStart), 2300);
}

TEST(HeadroomTest, TrimsNowAndThenAndAlwaysBeforeItCloses) {
  Headroom headroom(kQuota, kRest);
  const absl::Time later = kStart + Headroom::kTrimInterval;
  EXPECT_FALSE(headroom.TakeTrim(kRest + 2400, /*idle=*/true, kStart));
  EXPECT_TRUE(headroom.TakeTrim(kRest + 2401, /*idle=*/false, kStart));
  EXPECT_FALSE(headroom.TakeTrim(kFull - 100, /*idle=*/false, later - absl::Nanoseconds(1)));
  EXPECT_TRUE(headroom.TakeTrim(kFull - 100, /*idle=*/false, later));
  EXPECT_TRUE(headroom.TakeTrim(kFull - 99, /*idle=*/false, later));
  EXPECT_FALSE(headroom.IsAmple(kRest + 2001));
  EXPECT_TRUE(headroom.IsAmple(kRest + 2000));
}

TEST(HeadroomTest, StaysClosedWhileTheProcessShrinks) {
  Headroom headroom(kQuota, kRest);
  for (int64_t look = 0; look < 10; ++look) {
    EXPECT_EQ(headroom.Allow(kFull + 200 * (10 - look), kStart + look * Headroom::kSettleTime), 0);
  }
}

TEST(HeadroomTest, StaysClosedWhileCallsAreShedAndThenGivesALittle) {
  Headroom headroom(kQuota, kRest);
  EXPECT_EQ(headroom.Allow(kFull, kStart), 0);
  headroom.ExpectFall();
  EXPECT_EQ(headroom.Allow(kFull, kStart + Headroom::kSettleTime), 0);
  EXPECT_EQ(headroom.Allow(kFull, kStart + 2 * Headroom::kSettleTime), kQuota / 4);
}

TEST(HeadroomTest, GrowthThatStaysIsPutUpWithUntilItGoes) {
  Headroom headroom(kQuota, kRest);
  const absl::Time settled = kStart + Headroom::kSettleTime;
  EXPECT_EQ(headroom.Allow(2 * kFull, kStart), 0);
  EXPECT_EQ(headroom.Allow(2 * kFull, settled - absl::Nanoseconds(1)), 0);
  EXPECT_EQ(headroom.Allow(2 * kFull, settled), kQuota / 4);
  EXPECT_TRUE(headroom.strained());
  EXPECT_FALSE(headroom.TakeTrim(2 * kFull, /*idle=*/false, settled));
  EXPECT_TRUE(headroom.TakeTrim(2 * kFull, /*idle=*/true, settled));
  EXPECT_EQ(headroom.Allow(kRest + 2000, settled), 800);
  EXPECT_FALSE(headroom.strained());
  EXPECT_EQ(headroom.Allow(kFull, settled), 0);
}

TEST(ReadValveTest, HoldsReadersBackAtItsLimit) {
  ReadValve valve;
  valve.Count(1000);
  EXPECT_TRUE(valve.open());
  valve.OpenUntil(1100);
  valve.Count(99);
  EXPECT_TRUE(valve.open());
  valve.AwaitDemand(absl::Hours(1), {});
  valve.Count(1);
  EXPECT_FALSE(valve.open());
  int resumed = 0;
  valve.WhenOpen([&] { ++resumed; });
  valve.OpenUntil(1100);
  EXPECT_EQ(resumed, 0);
  valve.OpenUntil(1101);
  EXPECT_EQ(resumed, 1);
  valve.WhenOpen([&] { ++resumed; });
  EXPECT_EQ(resumed, 2);
}

TEST(GatheringsTest, ShedsTheNewestAndSparesTheOldest) {
  Gatherings gatherings(kStall);
  std::vector<int> shed;
  Gatherings::Key last = Gatherings::kNone;
  for (int call = 0; call < 8; ++call)
    last = gatherings.Add([&, call] { shed.push_back(call); }, kStart);
  gatherings.Remove(last);
  EXPECT_TRUE(gatherings.ShedSome(kStart));
  EXPECT_EQ(shed, (std::vector{6, 5}));
  while (gatherings.ShedSome(kStart)) continue;
  EXPECT_EQ(shed, (std::vector{6, 5, 4, 3, 2, 1}));
}

TEST(GatheringsTest, ShedsThoseThatHaveStalledFirst) {
  Gatherings gatherings(kStall);
  std::vector<int> shed;
  for (int call = 0; call < 4; ++call) {
    gatherings.Add([&, call] { shed.push_back(call); }, kStart + absl::Nanoseconds(call));
  }
  while (gatherings.ShedSome(kStart + kStall)) continue;
  EXPECT_EQ(shed, (std::vector{0, 3, 2}));
}

TEST(GatheringsTest, RoomGrowsBackAfterShedding) {
  Gatherings gatherings(kStall);
  const Gatherings::Key oldest = gatherings.Add([] {}, kStart);
  gatherings.Add([] {}, kStart);
  EXPECT_FALSE(gatherings.Crowded(kStart));
  EXPECT_TRUE(gatherings.ShedSome(kStart));
  const absl::Time later = kStart + Gatherings::kRegrowth;
  EXPECT_TRUE(gatherings.Crowded(later - absl::Nanoseconds(1)));
  EXPECT_FALSE(gatherings.Crowded(later));
  gatherings.Remove(oldest);
  EXPECT_FALSE(gatherings.Crowded(kStart));
}

}  // namespace
}  // namespace deformd::server
