#include "server/rpc/call.h"

#include "kernels/core/error.h"
#include "kernels/ops/registry.h"
#include "proto/convert.h"
#include "server/rpc/messages.h"

namespace deformd::server {
namespace {

// More than a response's names, shapes and timing can take.
constexpr int64_t kEnvelopeBytes = 4 << 10;

// A sender of less than this in a stall timeout has stalled, so a trickle cannot hold memory.
constexpr int64_t kProgressBytes = 64 << 10;

}  // namespace

void Call::Start(const v1::RunRequest& message) {
  Advance([&] { return Admit(message); });
}

void Call::Append(const v1::Chunk& chunk) {
  Advance([&]() -> absl::Status {
    if (chunk.tensor() < 0 || chunk.tensor() >= std::ssize(input_names_)) {
      return InvalidArgument("a chunk is for tensor ", chunk.tensor(), ", expected 0 to ",
                             std::ssize(input_names_) - 1);
    }
    return Receive(input_names_[chunk.tensor()], chunk.data());
  });
}

void Call::EndInput() {
  Advance([&] { return arriving_ ? arriving_->CheckComplete() : absl::OkStatus(); });
}

void Call::Abort(const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  aborted_ = true;
  arriving_.reset();
  const std::optional<Ticket> ticket = ticket_;
  lock.unlock();
  if (ticket) frontend_.engine.Cancel(*ticket, reason);
  Finish(reason);
}

void Call::Advance(absl::FunctionRef<absl::Status()> step) {
  std::unique_lock lock(mutex_);
  if (aborted_) return;
  absl::Status status = step();
  if (status.ok() && arriving_ && arriving_->complete()) status = Submit();
  lock.unlock();
  if (!status.ok()) Abort(status);
}

absl::Status Call::Admit(const v1::RunRequest& message) {
  ABSL_ASSIGN_OR_RETURN(op_, FindOperator(message.op()));
  const absl::StatusOr<RequestHead> head =
      DecodeRequest(message, terms_.streamed, frontend_.regions);
  ABSL_RETURN_IF_ERROR(WithContext(message.op(), head.status()));
  ABSL_ASSIGN_OR_RETURN(Plan plan, frontend_.engine.PlanFor(message.op(), head->inputs,
                                                            head->attributes, head->outputs));
  ABSL_RETURN_IF_ERROR(CheckResultFits(plan, head->regions));
  ABSL_ASSIGN_OR_RETURN(arriving_,
                        frontend_.engine.Admit(std::move(plan), head->cache_refs, head->regions));
  priority_ = head->priority;
  for (const v1::Tensor& tensor : message.inputs()) {
    input_names_.emplace_back(tensor.name());
    ABSL_RETURN_IF_ERROR(Receive(tensor.name(), tensor.data()));
  }
  last_progress_ = absl::Now();
  return terms_.streamed ? Watch() : absl::OkStatus();
}

absl::Status Call::CheckResultFits(const Plan& plan, const RegionRefs& regions) const {
  if (terms_.streamed) return absl::OkStatus();
  int64_t bytes = 0;
  for (size_t index = 0; index < plan.problem.outputs.size(); ++index) {
    if (regions.outputs.contains(plan.op->schema.outputs[index].name)) continue;
    bytes += TotalBytes({&plan.problem.outputs[index], 1});
  }
  const int64_t limit = frontend_.max_message_bytes - kEnvelopeBytes;
  if (bytes <= limit) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(plan.op->schema.name, ": the outputs hold ", bytes,
                                            " bytes, expected at most ", limit,
                                            " in one message; use the Stream call"));
}

absl::Status Call::Receive(std::string_view input, const absl::Cord& data) {
  if (data.empty()) return absl::OkStatus();
  if (!arriving_) return InvalidArgument("input ", Quote(input), " has a chunk beyond its end");
  ABSL_ASSIGN_OR_RETURN(const std::span<std::byte> target, arriving_->Receive(input, data.size()));
  CopyCord(data, target);
  const int64_t before = received_bytes_.fetch_add(std::ssize(target));
  if (received_bytes_ / kProgressBytes > before / kProgressBytes) last_progress_ = absl::Now();
  return absl::OkStatus();
}

absl::Status Call::Submit() {
  ABSL_ASSIGN_OR_RETURN(
      ticket_,
      frontend_.engine.Submit(std::move(arriving_),
                              {priority_, terms_.deadline, /*may_run_at_once=*/!terms_.streamed},
                              std::bind_front(&Call::Finish, shared_from_this())));
  return absl::OkStatus();
}

absl::Status Call::Watch() {
  const absl::Time now = absl::Now();
  if (now >= terms_.deadline) return TimedOut();
  if (!arriving_ || arriving_->complete()) return absl::OkStatus();
  const absl::Time stall = last_progress_ + frontend_.stall_timeout;
  if (now >= stall) {
    return absl::AbortedError(absl::StrCat("the request's chunks stalled for ",
                                           absl::FormatDuration(frontend_.stall_timeout)));
  }
  alarm_ = frontend_.alarms.Set(stall, [weak = weak_from_this()] {
    if (const std::shared_ptr<Call> call = weak.lock()) {
      call->Advance([&] { return call->Watch(); });
    }
  });
  return absl::OkStatus();
}

void Call::Finish(absl::StatusOr<Reply> reply) {
  if (finished_.exchange(true)) return;
  RequestReport report{op_,       reply.status().code(),   {}, received_bytes_, 0,
                       terms_.id, reply.status().message()};
  absl::StatusOr<v1::RunResponse> result;
  if (reply.ok()) {
    reply->timing.total = absl::Now() - arrival_;
    report.timing = reply->timing;
    for (const Reply::Output& output : reply->outputs)
      report.sent_bytes += std::ssize(output.bytes);
    result = EncodeReply(*reply);
  } else {
    absl::Status failure = reply.status();
    if (absl::IsResourceExhausted(failure)) SetRetryHint(frontend_.engine.RetryAfter(), failure);
    result = failure;
  }
  frontend_.engine.observer().OnRequest(report);
  std::exchange(on_result_, nullptr)(std::move(result));
}

}  // namespace deformd::server
