#include "server/engine/lru_cache.h"
#include "tests/server/support/engine_fixture.h"

namespace deformd::server {
namespace {

using absl::StatusCode;

std::shared_ptr<const int> Value(int number) { return std::make_shared<const int>(number); }

TEST(LruCacheTest, EvictsTheLeastRecentlyUsed) {
  LruCache<int> cache(10);
  cache.Insert("a", Value(1), 5);
  cache.Insert("b", Value(2), 5);
  EXPECT_EQ(*cache.Find("a"), 1);
  cache.Insert("c", Value(3), 5);
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_EQ(*cache.Find("a"), 1);
  const CacheStats stats = cache.stats();
  EXPECT_EQ(std::tuple(stats.entries, stats.cost, stats.hits, stats.misses, stats.evictions),
            std::tuple(2, 10, 2, 1, 1));
}

TEST(LruCacheTest, KeepsTheFirstValueForAKey) {
  LruCache<int> cache(10);
  cache.Insert("a", Value(1), 5);
  EXPECT_EQ(*cache.Insert("a", Value(2), 5), 1);
  EXPECT_EQ(cache.stats().cost, 5);
}

TEST(LruCacheTest, NeverEvictsAPinnedValue) {
  LruCache<int> cache(10);
  const auto pinned = cache.Insert("a", Value(1), 5);
  cache.Insert("b", Value(2), 5);
  cache.Insert("c", Value(3), 5);
  EXPECT_EQ(cache.Find("b"), nullptr);
  cache.EvictUnpinned();
  EXPECT_EQ(cache.Find("c"), nullptr);
  EXPECT_EQ(cache.Find("a"), pinned);
}

TEST(LruCacheTest, EvictsNothingForAValueThatCannotFit) {
  LruCache<int> cache(10);
  const auto pinned = cache.Insert("a", Value(1), 5);
  cache.Insert("b", Value(2), 5);
  EXPECT_EQ(*cache.Insert("c", Value(3), 6), 3);
  EXPECT_EQ(cache.Find("c"), nullptr);
  EXPECT_EQ(*cache.Find("b"), 2);
}

CacheRef RefTo(const Append& call, bool bytes_follow) {
  return {Sha256(call.Inputs().at("weight").bytes()), bytes_follow};
}

TEST_P(EngineTest, AsksForWeightsOnceAndPacksThemOnce) {
  EXPECT_THAT(Send({"1", "w"}, Weights::kDigest).get(),
              FailsWith(StatusCode::kFailedPrecondition, "'weight' is not cached"));
  EXPECT_EQ(TextOf(Send({"2", "w"}).get()), "2w");
  EXPECT_EQ(TextOf(Send({"3", "w"}, Weights::kDigest).get()), "3w");
  EXPECT_EQ(engine_->stats().packed.misses, 1);
  EXPECT_EQ(engine_->stats().packed.hits, 1);
}

TEST_P(EngineTest, KeepsNothingOfWeightsWithoutADigest) {
  EXPECT_EQ(TextOf(Send({"1", "w"}, Weights::kBytes).get()), "1w");
  EXPECT_EQ(engine_->stats().tensors.entries, 0);
  EXPECT_EQ(engine_->stats().packed.entries, 0);
}

TEST_P(EngineTest, BytesUnderAnotherTensorsDigestAreRefusedAndNotCached) {
  const Append honest{"", "right"};
  const Append wrong{"", "wrong"};
  ASSERT_OK_AND_ASSIGN(auto request,
                       engine_->Admit({wrong.MakePlan(), {{"weight", RefTo(honest, true)}}}));
  std::ranges::copy(wrong.Inputs().at("weight").bytes(), request->Receive("weight", 5)->begin());
  EXPECT_THAT(Submit(*engine_, std::move(request)).get(), IsInvalid("'weight'", "SHA-256"));
  EXPECT_THAT(Send(honest, Weights::kDigest).get(), FailsWith(StatusCode::kFailedPrecondition));
}

TEST_P(EngineTest, RefusesADigestOfAnotherSize) {
  const Append cached{"", "abc"};
  ASSERT_OK(Send(cached).get());
  EXPECT_THAT(engine_->Admit({Append{"", "abcdef"}.MakePlan(), {{"weight", RefTo(cached, false)}}}),
              IsInvalid("'weight' has the digest of 3 bytes, expected 6"));
}

TEST_P(EngineTest, ACachedTensorCanBeAnyInput) {
  const Append call{"same", "same"};
  ASSERT_OK(Send(call).get());
  const ByName<CacheRef> refs = {{"input", RefTo(call, false)}, {"weight", RefTo(call, false)}};
  EXPECT_EQ(TextOf(Submit(*engine_, engine_->Admit({call.MakePlan(), refs})).get()), "samesame");
}

TEST_P(EngineTest, AQueuedRequestPinsItsWeights) {
  Restart({.cache_bytes = CacheCost(kKiB), .lanes = 1});
  const Append first{"", std::string(kKiB, 'a')};
  const Append second{"", std::string(kKiB, 'b')};
  ASSERT_OK(Send(first).get());
  BusyLane busy(*engine_);
  FutureReply pinning = Send(first, Weights::kDigest);
  FutureReply uncached = Send(second);
  EXPECT_EQ(engine_->stats().tensors.evictions, 0);
  busy.Release();
  EXPECT_EQ(TextOf(pinning.get()), first.weight);
  EXPECT_EQ(TextOf(uncached.get()), second.weight);

  ASSERT_OK(Send(second).get());
  EXPECT_THAT(Send(first, Weights::kDigest).get(), FailsWith(StatusCode::kFailedPrecondition));
}

}  // namespace
}  // namespace deformd::server
