#include "server/rpc/call.h"

#include "kernels/core/error.h"
#include "kernels/ops/registry.h"
#include "proto/convert.h"
#include "server/rpc/messages.h"

namespace deformd::server {
namespace {

// More than a response's names, shapes and timing can take.
constexpr int64_t kEnvelopeBytes = 4 << 10;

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
  if (ticket) engine_.Cancel(*ticket, reason);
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
  const bool streamed = !terms_.max_message_bytes;
  ABSL_ASSIGN_OR_RETURN(op_, FindOperator(message.op()));
  const absl::StatusOr<RequestHead> head = DecodeRequest(message, streamed);
  ABSL_RETURN_IF_ERROR(WithContext(message.op(), head.status()));
  ABSL_ASSIGN_OR_RETURN(
      Plan plan, engine_.PlanFor(message.op(), head->inputs, head->attributes, head->outputs));
  ABSL_RETURN_IF_ERROR(CheckResultFits(plan));
  ABSL_ASSIGN_OR_RETURN(arriving_, engine_.Admit(std::move(plan), head->cache_refs));
  priority_ = head->priority;
  for (const v1::Tensor& tensor : message.inputs()) {
    input_names_.emplace_back(tensor.name());
    ABSL_RETURN_IF_ERROR(Receive(tensor.name(), tensor.data()));
  }
  if (streamed && terms_.deadline != absl::InfiniteFuture()) WatchDeadline();
  return absl::OkStatus();
}

absl::Status Call::CheckResultFits(const Plan& plan) const {
  if (!terms_.max_message_bytes) return absl::OkStatus();
  const int64_t bytes = TotalBytes(plan.problem.outputs);
  const int64_t limit = *terms_.max_message_bytes - kEnvelopeBytes;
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
  received_bytes_ += std::ssize(target);
  return absl::OkStatus();
}

absl::Status Call::Submit() {
  ABSL_ASSIGN_OR_RETURN(ticket_,
                        engine_.Submit(std::move(arriving_), {priority_, terms_.deadline},
                                       std::bind_front(&Call::Finish, shared_from_this())));
  return absl::OkStatus();
}

void Call::WatchDeadline() {
  // gRPC takes a time before 1970 to mean never.
  const auto deadline = absl::ToChronoTime(std::max(terms_.deadline, arrival_));
  alarm_.emplace().Set(deadline, [weak = weak_from_this()](bool rang) {
    if (const std::shared_ptr<Call> call = rang ? weak.lock() : nullptr) {
      call->Abort(absl::DeadlineExceededError("the request's timeout passed"));
    }
  });
}

void Call::Finish(absl::StatusOr<Reply> reply) {
  if (finished_.exchange(true)) return;
  RequestReport report{op_, reply.status().code(), {}, received_bytes_, 0};
  absl::StatusOr<v1::RunResponse> result;
  if (reply.ok()) {
    reply->timing.total = absl::Now() - arrival_;
    report.timing = reply->timing;
    for (const Reply::Output& output : reply->outputs) report.sent_bytes += output.spec.bytes();
    result = EncodeReply(*reply);
  } else {
    result = reply.status();
  }
  engine_.observer().OnRequest(report);
  std::exchange(on_result_, nullptr)(std::move(result));
}

}  // namespace deformd::server
