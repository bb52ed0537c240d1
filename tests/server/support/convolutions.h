#pragma once

#include <cstdint>

#include "client/workloads/random_tensors.h"

namespace deformd::server {

// Requests of any size to one small 3x3 layer.
class Convolutions {
 public:
  explicit Convolutions(DType dtype = DType::kFloat32, int64_t channels = 8)
      : dtype_(dtype),
        weight_(random_.Normal({dtype, {channels, channels, 3, 3}}, 0.1)),
        bias_(random_.Normal({dtype, {channels}})) {}

  HostRequest Next(int64_t height = 6, int64_t width = 7) {
    return {.op = "deform_conv2d",
            .inputs = {{"input", random_.Normal({dtype_, {1, bias_.shape()[0], height, width}})},
                       {"offset", random_.Normal({dtype_, {1, 18, height, width}}, 2)},
                       {"mask", random_.Uniform({dtype_, {1, 9, height, width}})},
                       {"weight", weight_},
                       {"bias", bias_}},
            .attributes = {{"padding", Ints{1}}}};
  }

 private:
  RandomTensors random_{1};
  DType dtype_;
  HostTensor weight_;
  HostTensor bias_;
};

}  // namespace deformd::server
