// Requests that are admitted and submitted in one call, and so share their memory.

#include "tests/server/support/engine_fixture.h"

namespace deformd::server {
namespace {

class TogetherTest : public EngineTest {
 protected:
  std::vector<Admitted> AdmitAll(const std::vector<Append>& calls) {
    std::vector<Application> applications;
    for (const Append& call : calls) {
      const Digest digest = Sha256(call.Inputs().at("weight").bytes());
      applications.push_back({call.MakePlan(), {{"weight", {digest, /*bytes_follow=*/true}}}});
    }
    return engine_->Admit(applications);
  }

  std::vector<FutureReply> SendAll(const std::vector<Append>& calls) {
    std::vector<Admitted> requests = AdmitAll(calls);
    std::vector<Submission> submissions;
    std::vector<FutureReply> replies;
    for (size_t index = 0; index < calls.size(); ++index) {
      for (const auto& [name, tensor] : calls[index].Inputs()) {
        const auto target = requests[index].value()->Receive(name, tensor.spec().bytes());
        std::ranges::copy(tensor.bytes(), target.value().begin());
      }
      submissions.emplace_back(*std::move(requests[index]), Urgency(),
                               Promise(replies.emplace_back()));
    }
    for (const auto& ticket : engine_->Submit(std::move(submissions))) EXPECT_OK(ticket);
    return replies;
  }
};

TEST_P(TogetherTest, EachGetsItsOwnResultHoweverTheyAreBatched) {
  for (const int batch : {1, 3, 64}) {
    Restart({.batch = {.max_requests = batch}, .lanes = 3});
    std::vector<Append> calls;
    for (const int64_t bytes : {1, 0, 250, 255, 256, 257, 300 * 1024, 4096, 4096, 7, 0, 512}) {
      // Neighbours in memory with different weights go in different launches.
      calls.push_back({std::string(bytes, static_cast<char>('a' + calls.size())),
                       calls.size() % 5 == 4 ? "other" : "weight"});
    }
    calls[7].fault = 1;
    std::vector<FutureReply> replies = SendAll(calls);
    for (size_t index = 0; index < calls.size(); ++index) {
      const absl::StatusOr<Reply> reply = replies[index].get();
      if (calls[index].fault != 0) {
        EXPECT_THAT(reply, FailsWith(absl::StatusCode::kInvalidArgument));
      } else {
        EXPECT_TRUE(TextOf(reply) == calls[index].input + calls[index].weight) << index;
      }
    }
  }
}

TEST_P(TogetherTest, TheirMemoryCountsUntilTheLastReplyIsLetGo) {
  std::vector<FutureReply> replies = SendAll({{"one"}, {"two"}});
  EXPECT_EQ(TextOf(replies[0].get()), "oneweight");
  absl::StatusOr<Reply> last = replies[1].get();
  EXPECT_GT(engine_->stats().admitted_bytes, 0);
  EXPECT_EQ(TextOf(Send({"six"}).get()), "sixweight");
  EXPECT_EQ(TextOf(last), "twoweight");
  last = absl::CancelledError();
  EXPECT_EQ(engine_->stats().admitted_bytes, 0);
}

TEST_P(TogetherTest, ThoseThatFitGetInWhenNotAllDo) {
  const Append call{std::string(4 * kKiB, 'x')};
  std::vector<Admitted> others;
  while (others.emplace_back(Admit(call)).ok()) continue;
  others.resize(others.size() - 3);
  const std::vector<Admitted> requests = AdmitAll({call, call, call, call});
  EXPECT_OK(requests[0]);
  EXPECT_OK(requests[1]);
  EXPECT_THAT(requests[2], FailsWith(absl::StatusCode::kResourceExhausted, "busy"));
  EXPECT_THAT(requests[3], FailsWith(absl::StatusCode::kResourceExhausted, "busy"));
}

INSTANTIATE_TEST_SUITE_P(, TogetherTest, testing::Values("cpu", "fake_gpu", "cuda"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace deformd::server
