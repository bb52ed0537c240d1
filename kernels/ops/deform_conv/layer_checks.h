#pragma once

// The validation that the three operators share: that of an ordinary convolution.

#include <cstdint>
#include <optional>
#include <string_view>

#include <absl/status/status.h>

#include "kernels/core/schema.h"
#include "kernels/ops/deform_conv/shape.h"

namespace deformd::conv {

// Keeps channel indices within 32 bits after padding.
inline constexpr int64_t kMaxChannels = int64_t{1} << 24;

bool ChannelsLast(const Arguments& arguments);

// Of a feature map of rank 4.
int64_t ChannelsOf(const TensorSpec& map, bool channels_last);

// A map with the output's images and pixels.
Shape OutputShape(const ConvShape& shape, int64_t channels);

// Checks `input`, `weight` and the attributes against each other.
absl::Status CheckConvolution(const Arguments& arguments, const TensorSpec& input,
                              const TensorSpec& weight);

// The shape of what CheckConvolution has accepted, with no offset groups, mask or bias.
ConvShape ConvolutionShape(const Arguments& arguments, const TensorSpec& input,
                           const TensorSpec& weight);

absl::Status CheckBias(std::string_view name, const std::optional<TensorSpec>& bias,
                       const TensorSpec& weight);

// Checks that the `channels` of tensor `name` are `per_tap` for each tap of each offset group.
absl::Status CheckOffsetGroups(std::string_view name, int64_t channels, int per_tap,
                               const Layer& layer);

}  // namespace deformd::conv
