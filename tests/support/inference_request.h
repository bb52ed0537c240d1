#pragma once

#include "inference/inference.pb.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

// The request as a client of the Open Inference Protocol sends it. Its inputs are float32 or int32.
inline inference::ModelInferRequest ToInference(const HostRequest& request) {
  inference::ModelInferRequest message;
  message.set_model_name(request.op);
  for (const auto& [name, value] : request.attributes) {
    (*message.mutable_parameters())[name].set_string_param(AttributeText(value));
  }
  for (const auto& [name, tensor] : request.inputs) {
    auto& input = *message.add_inputs();
    input.set_name(name);
    input.set_datatype(tensor.dtype() == DType::kInt32 ? "INT32" : "FP32");
    input.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    message.add_raw_input_contents(tensor.bytes().data(), tensor.bytes().size());
  }
  return message;
}

}  // namespace deformd
