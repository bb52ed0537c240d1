#include "client/transport/messages.h"

#include <algorithm>
#include <new>

#include <absl/strings/ascii.h>

#include "kernels/core/error.h"
#include "proto/convert.h"

namespace deformd::transport {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
constexpr uint64_t kRequestId = 1;

template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat("the reply is malformed: ", parts...));
}

template <typename Tensor>
absl::Cord Share(const Tensor& tensor) {
  return ShareAsCord(tensor.bytes(), std::make_shared<Tensor>(tensor));
}

void EncodeRange(const RegionRange& range, v1::RegionRange& message) {
  message.set_name(range.region);
  message.set_offset(range.offset);
  message.set_bytes(range.bytes);
}

v1::Tensor& AddInput(std::string_view name, const TensorSpec& spec, v1::RunRequest& message) {
  v1::Tensor& input = *message.add_inputs();
  input.set_name(name);
  SetSpec(spec, input);
  return input;
}

std::vector<TensorInfo> DecodeTensors(
    const google::protobuf::RepeatedPtrField<v1::TensorInfo>& all) {
  std::vector<TensorInfo> tensors;
  for (const v1::TensorInfo& info : all) {
    tensors.push_back({info.name(), info.shape(), info.doc(), info.optional(), info.weight()});
  }
  return tensors;
}

absl::StatusOr<AttributeInfo> DecodeAttribute(const v1::AttributeInfo& info) {
  ABSL_ASSIGN_OR_RETURN(const AttributeType type, FromProto(info.type()));
  std::optional<AttributeValue> default_value;
  if (info.has_default_value()) {
    ABSL_ASSIGN_OR_RETURN(default_value, FromProto(info.default_value()));
  }
  const std::vector<std::string> choices(info.choices().begin(), info.choices().end());
  return AttributeInfo{info.name(), type, info.doc(), default_value, info.required(), choices};
}

}  // namespace

absl::Status CheckText(const Request& request) {
  absl::Status status;
  const auto check = [&](std::string_view text) {
    if (std::ranges::all_of(text, absl::ascii_isascii)) return;
    status.Update(InvalidArgument("the request has the text ", Quote(text), ", expected ASCII"));
  };
  check(request.op);
  for (const auto& [name, tensor] : request.inputs) check(name);
  for (const auto& [name, weight] : request.weights) check(name);
  for (const auto& [name, tensor] : request.shared_inputs) check(name);
  for (const auto& [name, range] : request.shared_outputs) check(name);
  for (const std::string& name : request.outputs) check(name);
  for (const auto& [name, value] : request.attributes) {
    check(name);
    if (const auto* text = std::get_if<std::string>(&value)) check(*text);
  }
  return status;
}

v1::RunRequest EncodeRequest(const Request& request, bool high_priority) {
  v1::RunRequest message;
  message.set_op(request.op);
  for (const auto& [name, tensor] : request.inputs) {
    AddInput(name, tensor.spec(), message).set_data(Share(tensor));
  }
  for (const auto& [name, tensor] : request.shared_inputs) {
    EncodeRange(tensor.range, *AddInput(name, tensor.spec, message).mutable_region());
  }
  for (const auto& [name, range] : request.shared_outputs) {
    EncodeRange(range, (*message.mutable_output_regions())[name]);
  }
  for (const auto& [name, value] : request.attributes) {
    message.mutable_attributes()->try_emplace(name, ToProto(value));
  }
  message.mutable_outputs()->Assign(request.outputs.begin(), request.outputs.end());
  if (high_priority) message.set_priority(v1::PRIORITY_HIGH);
  return message;
}

void EncodeWeight(std::string_view name, const WeightHandle& weight, bool with_bytes,
                  v1::RunRequest& message) {
  v1::Tensor& input = AddInput(name, weight.spec(), message);
  SetDigest(weight.digest(), input);
  if (with_bytes) input.set_data(Share(weight));
}

void SetTimeout(absl::Duration timeout, v1::Header& header) {
  if (timeout != absl::InfiniteDuration()) *header.mutable_timeout() = ToProto(timeout);
}

std::vector<v1::StreamRequest> SplitIntoFrames(v1::RunRequest request, absl::Duration timeout) {
  std::vector<v1::StreamRequest> frames(1);
  for (int index = 0; index < request.inputs_size(); ++index) {
    v1::Tensor& input = *request.mutable_inputs(index);
    for (size_t offset = 0; offset < input.data().size(); offset += kChunkBytes) {
      v1::Chunk& chunk = *frames.emplace_back().mutable_chunk();
      chunk.set_tensor(index);
      chunk.set_data(input.data().Subcord(offset, kChunkBytes));
    }
    input.set_chunked(!input.data().empty());
    input.clear_data();
  }
  v1::Header& header = *frames.front().mutable_header();
  *header.mutable_request() = std::move(request);
  SetTimeout(timeout, header);
  for (v1::StreamRequest& frame : frames) frame.set_id(kRequestId);
  return frames;
}

absl::StatusOr<Reply> DecodeReply(const v1::RunResponse& response, OutputMemory& memory) {
  ReplyAssembler reply(memory);
  ABSL_RETURN_IF_ERROR(reply.Add(response));
  return std::move(reply).Finish();
}

absl::StatusOr<ServerInfo> DecodeServerInfo(const v1::DescribeResponse& response) {
  std::vector<OperatorInfo> operators;
  for (const v1::Operator& op : response.operators()) {
    std::vector<AttributeInfo> attributes;
    for (const v1::AttributeInfo& message : op.attributes()) {
      const absl::StatusOr<AttributeInfo> attribute = DecodeAttribute(message);
      if (!attribute.ok()) {
        return Malformed("attribute ", Quote(message.name()), " ", attribute.status().message());
      }
      attributes.push_back(*attribute);
    }
    operators.push_back({op.name(), op.doc(), DecodeTensors(op.inputs()), std::move(attributes),
                         DecodeTensors(op.outputs())});
  }
  return ServerInfo{response.version(),        response.device().id(),
                    response.device().model(), response.limits().max_request_bytes(),
                    std::move(operators),      response.shared_memory(),
                    response.cuda_ipc()};
}

absl::Status CheckOutputs(const Request& request, const Reply& reply) {
  if (reply.outputs.empty() && reply.shared_outputs.empty()) return Malformed("it has no outputs");
  for (const auto& [name, range] : request.shared_outputs) {
    const auto output = reply.shared_outputs.find(name);
    if (output == reply.shared_outputs.end() || output->second.bytes() > range.bytes) {
      return Malformed("output ", Quote(name), " is not in its range");
    }
  }
  for (const std::string& name : request.outputs) {
    if (!reply.outputs.contains(name) && !request.shared_outputs.contains(name)) {
      return Malformed("output ", Quote(name), " is missing");
    }
  }
  return absl::OkStatus();
}

absl::Status ReplyAssembler::Add(const v1::StreamResponse& frame) {
  if (frame.has_chunk()) return AddChunk(frame.chunk());
  if (!frame.has_result()) return Malformed("a frame is empty");
  return Add(frame.result());
}

absl::Status ReplyAssembler::Add(const v1::Result& result) {
  ABSL_RETURN_IF_ERROR(StatusFromProto(result));
  return Add(result.response());
}

absl::Status ReplyAssembler::Add(const v1::RunResponse& response) {
  if (reply_) return Malformed("it has two results");
  const v1::Timing& timing = response.timing();
  reply_.emplace().timing = {FromProto(timing.queue()),   FromProto(timing.upload()),
                             FromProto(timing.compute()), FromProto(timing.download()),
                             FromProto(timing.total()),   timing.batch_size()};
  for (const v1::Tensor& output : response.outputs()) {
    const absl::Status added = AddOutput(output);
    if (absl::IsInvalidArgument(added)) {
      return Malformed("output ", Quote(output.name()), " ", added.message());
    }
    ABSL_RETURN_IF_ERROR(added);
  }
  return absl::OkStatus();
}

absl::Status ReplyAssembler::AddOutput(const v1::Tensor& message) {
  ABSL_ASSIGN_OR_RETURN(const TensorSpec spec, SpecFromProto(message));
  if (message.in_region()) {
    reply_->shared_outputs.emplace(message.name(), spec);
    unfilled_.emplace_back();
    return absl::OkStatus();
  }
  const int64_t inline_bytes = message.chunked() ? 0 : spec.bytes();
  if (message.data().size() != inline_bytes) {
    return InvalidArgument("has ", message.data().size(), " bytes, expected ", inline_bytes);
  }
  try {
    const auto [output, is_new] = reply_->outputs.emplace(message.name(), memory_.Allocate(spec));
    if (!is_new) return InvalidArgument("comes twice");
    unfilled_.push_back(*CopyCord(message.data(), output->second.bytes()));
  } catch (const std::bad_alloc&) {
    return absl::OutOfRangeError(absl::StrCat("output ", Quote(message.name()), " is ", spec,
                                              ", which is more than this process has memory for"));
  }
  return absl::OkStatus();
}

absl::Status ReplyAssembler::AddChunk(const v1::Chunk& chunk) {
  if (chunk.tensor() < 0 || chunk.tensor() >= std::ssize(unfilled_)) {
    return Malformed("a chunk is for output ", chunk.tensor(), " of ", unfilled_.size());
  }
  const auto rest = CopyCord(chunk.data(), unfilled_[chunk.tensor()]);
  if (!rest) return Malformed("a chunk runs past the end of output ", chunk.tensor());
  unfilled_[chunk.tensor()] = *rest;
  return absl::OkStatus();
}

bool ReplyAssembler::complete() const {
  return reply_ && std::ranges::all_of(unfilled_, std::ranges::empty);
}

absl::StatusOr<Reply> ReplyAssembler::Finish() && {
  if (!complete()) return Malformed("it ends before its outputs do");
  return *std::move(reply_);
}

}  // namespace deformd::transport
