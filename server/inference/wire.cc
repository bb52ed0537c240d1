#include "server/inference/wire.h"

#include <array>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <grpcpp/support/proto_buffer_writer.h>

#include "kernels/core/error.h"

namespace deformd::server::oip {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr int kMaxFields = 256;

uint32_t TagOf(int number) { return Wire::MakeTag(number, Wire::WIRETYPE_LENGTH_DELIMITED); }

absl::Status Malformed() { return InvalidArgument("the message is malformed"); }

}  // namespace

absl::Cord TakeCord(grpc::ByteBuffer& wire) {
  absl::Cord message;
  grpc::ProtoBufferReader(&wire).ReadCord(&message, static_cast<int>(wire.Length()));
  wire.Clear();
  return message;
}

grpc::ByteBuffer ToByteBuffer(const absl::Cord& message) {
  grpc::ByteBuffer wire;
  constexpr int kBlockBytes = 512;  // Only pieces shorter than this are copied.
  grpc::ProtoBufferWriter(&wire, kBlockBytes, static_cast<int>(message.size())).WriteCord(message);
  return wire;
}

absl::StatusOr<std::vector<absl::Cord>> TakeFields(int number, absl::Cord& message) {
  const absl::Cord whole = std::exchange(message, {});
  io::CordInputStream stream(&whole);
  io::CodedInputStream input(&stream);
  std::vector<absl::Cord> values;
  for (int fields = 0; input.CurrentPosition() < std::ssize(whole); ++fields) {
    if (fields == kMaxFields) {
      return InvalidArgument("the message has too many fields, expected at most ", kMaxFields);
    }
    const int start = input.CurrentPosition();
    if (const uint32_t tag = input.ReadTag(); tag == TagOf(number)) {
      int bytes = 0;
      if (!input.ReadVarintSizeAsInt(&bytes) || !input.Skip(bytes)) return Malformed();
      values.push_back(whole.Subcord(input.CurrentPosition() - bytes, bytes));
    } else {
      if (!Wire::SkipField(&input, tag)) return Malformed();
      message.Append(whole.Subcord(start, input.CurrentPosition() - start));
    }
  }
  return values;
}

void AppendField(int number, const absl::Cord& value, absl::Cord& message) {
  std::array<uint8_t, 16> prefix;
  uint8_t* end = io::CodedOutputStream::WriteTagToArray(TagOf(number), prefix.data());
  end = io::CodedOutputStream::WriteVarint64ToArray(value.size(), end);
  message.Append({reinterpret_cast<char*>(prefix.data()), reinterpret_cast<char*>(end)});
  message.Append(value);
}

}  // namespace deformd::server::oip
