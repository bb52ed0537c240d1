#pragma once

// The protocol's tensors are repeated fields, which protobuf can only copy. These functions take
// them out of an encoded message, and put them in, without a copy.

#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>
#include <grpcpp/support/byte_buffer.h>

namespace deformd::server::oip {

// Empties `wire`.
absl::Cord TakeCord(grpc::ByteBuffer& wire);
grpc::ByteBuffer ToByteBuffer(const absl::Cord& message);

// Removes the length-delimited fields with this number, and gives their values. It refuses a
// message of very many fields, each of which would take far more memory than its bytes.
absl::StatusOr<std::vector<absl::Cord>> TakeFields(int number, absl::Cord& message);

void AppendField(int number, const absl::Cord& value, absl::Cord& message);

}  // namespace deformd::server::oip
