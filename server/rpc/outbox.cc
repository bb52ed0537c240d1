#include "server/rpc/outbox.h"

#include <vector>

#include "proto/convert.h"

namespace deformd::server {
namespace {

template <typename Fill>
Encoder EncoderOf(Fill fill) {
  return [fill = std::move(fill)] { return SerializeNew<v1::StreamResponse>(fill); };
}

void EncodeResult(const absl::StatusOr<Reply>& reply, bool chunked, v1::Result& result) {
  SetStatus(reply.status(), result);
  if (reply.ok()) EncodeReply(*reply, chunked, *result.mutable_response());
}

}  // namespace

Encoder Outbox::TakeFrame() {
  if (results_.empty()) return nullptr;
  const bool chunked = results_.front().bytes() > kChunkBytes;
  if (bundles_ && !chunked) return TakeBundle();
  Result result = std::move(results_.front());
  results_.pop_front();
  Encoder frame;
  if (result.chunked_bytes >= 0) {
    frame = TakeChunk(result);
  } else {
    frame = EncoderOf([result, chunked](v1::StreamResponse& first) {
      first.set_id(result.id);
      EncodeResult(result.reply, chunked, *first.mutable_result());
    });
    result.chunked_bytes = 0;
  }
  if (chunked && result.chunked_bytes < result.bytes()) results_.push_back(std::move(result));
  return frame;
}

Encoder Outbox::TakeBundle() {
  std::vector<Result> bundle;
  bundle.reserve(std::min<int64_t>(results(), kMaxBundleEntries));
  for (int64_t room = kChunkBytes; !results_.empty() && bundle.size() < kMaxBundleEntries;
       results_.pop_front()) {
    room -= results_.front().bytes();
    if (room < 0) break;
    bundle.push_back(std::move(results_.front()));
  }
  return EncoderOf([bundle = std::move(bundle)](v1::StreamResponse& frame) {
    for (const Result& result : bundle) {
      v1::ResultBundle::Entry& entry = *frame.mutable_bundle()->add_entries();
      entry.set_id(result.id);
      EncodeResult(result.reply, /*chunked=*/false, *entry.mutable_result());
    }
  });
}

Encoder Outbox::TakeChunk(Result& result) {
  const Reply& reply = *result.reply;
  int index = 0;
  size_t offset = result.chunked_bytes;
  while (offset >= reply.outputs[index].bytes.size()) offset -= reply.outputs[index++].bytes.size();
  const std::span<const std::byte> rest = reply.outputs[index].bytes.subspan(offset);
  const absl::Cord data =
      ShareAsCord(rest.first(std::min(std::ssize(rest), kChunkBytes)), reply.memory);
  result.chunked_bytes += std::ssize(data);
  return EncoderOf([id = result.id, index, data](v1::StreamResponse& frame) {
    frame.set_id(id);
    frame.mutable_chunk()->set_tensor(index);
    frame.mutable_chunk()->set_data(data);
  });
}

}  // namespace deformd::server
