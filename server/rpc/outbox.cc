#include "server/rpc/outbox.h"

#include "proto/convert.h"

namespace deformd::server {
namespace {

int64_t OutputBytes(const v1::RunResponse& response) {
  int64_t bytes = 0;
  for (const v1::Tensor& output : response.outputs()) bytes += std::ssize(output.data());
  return bytes;
}

void MoveToChunks(uint64_t id, v1::RunResponse& response, std::list<v1::StreamResponse>& frames) {
  for (int index = 0; index < response.outputs_size(); ++index) {
    v1::Tensor& output = *response.mutable_outputs(index);
    for (size_t offset = 0; offset < output.data().size(); offset += Outbox::kChunkBytes) {
      v1::StreamResponse& frame = frames.emplace_back();
      frame.set_id(id);
      frame.mutable_chunk()->set_tensor(index);
      frame.mutable_chunk()->set_data(output.data().Subcord(offset, Outbox::kChunkBytes));
    }
    output.set_chunked(!output.data().empty());
    output.clear_data();
  }
}

}  // namespace

void Outbox::Add(uint64_t id, absl::StatusOr<v1::RunResponse> result) {
  Frames& frames = results_.emplace_back();
  v1::StreamResponse& first = frames.emplace_back();
  first.set_id(id);
  SetStatus(result.status(), *first.mutable_result());
  if (!result.ok()) return;
  if (OutputBytes(*result) > kChunkBytes) MoveToChunks(id, *result, frames);
  *first.mutable_result()->mutable_response() = *std::move(result);
}

bool Outbox::NextFitsBundle(int64_t bytes) const {
  if (!bundles_ || empty() || results_.front().size() > 1) return false;
  const v1::StreamResponse& frame = results_.front().front();
  return frame.has_result() && OutputBytes(frame.result().response()) <= bytes;
}

v1::StreamResponse Outbox::NextFrame() {
  v1::StreamResponse bundle;
  for (int64_t room = kChunkBytes;
       NextFitsBundle(room) && bundle.bundle().entries_size() < kMaxBundleEntries;
       results_.pop_front()) {
    v1::StreamResponse& single = results_.front().front();
    room -= OutputBytes(single.result().response());
    v1::ResultBundle::Entry& entry = *bundle.mutable_bundle()->add_entries();
    entry.set_id(single.id());
    entry.set_allocated_result(single.release_result());
  }
  if (bundle.has_bundle()) return bundle;

  Frames& frames = results_.front();
  v1::StreamResponse frame = std::move(frames.front());
  frames.pop_front();
  if (!frames.empty()) results_.push_back(std::move(frames));
  results_.pop_front();
  return frame;
}

}  // namespace deformd::server
