#include "kernels/ops/deform_conv/deform_conv.h"

#include "kernels/ops/deform_conv/cpu/forward.h"
#include "kernels/ops/deform_conv/cuda/paths.h"
#include "kernels/ops/deform_conv/validate.h"

namespace deformd::conv {
namespace {

OpSchema ForwardSchema() {
  return {
      .name = "deform_conv2d",
      .doc = "Deformable convolution: DCNv1, or DCNv2 with a mask.",
      .inputs =
          {
              {"input", "(N,C,H,W)", "The feature map."},
              {"offset", "(N,2DK,Ho,Wo)",
               "Row then column shift of each of the K = kh*kw taps, for each of D offset groups."},
              {.name = "weight",
               .shape = "(Co,C/G,kh,kw)",
               .doc = "The filters, in G groups.",
               .weight = true},
              {.name = "mask",
               .shape = "(N,DK,Ho,Wo)",
               .doc = "A factor for each sampled point.",
               .optional = true},
              {.name = "bias",
               .shape = "(Co)",
               .doc = "Added to each output channel.",
               .optional = true,
               .weight = true},
          },
      .attributes =
          {
              {"stride", AttributeType::kInts, "One step, or height and width.", Ints{1}},
              {"dilation", AttributeType::kInts, "One spacing of taps, or height and width.",
               Ints{1}},
              {"padding", AttributeType::kInts,
               "One size, height and width, or top, left, bottom and right.", Ints{0}},
              {.name = "precision",
               .type = AttributeType::kChoice,
               .doc = "tf32 lets float32 products round their operands to 10 fraction bits.",
               .default_value = "full",
               .choices = {"full", "tf32"}},
              {.name = "layout",
               .type = AttributeType::kChoice,
               .doc = "With nhwc, input, offset, mask and output have their channels last.",
               .default_value = "nchw",
               .choices = {"nchw", "nhwc"}},
          },
      .outputs = {{"output", "(N,Co,Ho,Wo)", "The result, in the type of the input."}},
  };
}

std::vector<Path> ForwardPaths() {
  return {
      {"tiles", DeviceKind::kCpu, cpu::MakeForwardKernel},
#ifdef DEFORMD_CUDA
      gpu::WgmmaPath(),
      gpu::MmaPath(),
      gpu::ColumnsPath(),
      gpu::PlainColumnsPath(),
#endif
  };
}

}  // namespace

Operator ForwardOperator() {
  return {
      .schema = ForwardSchema(),
      .infer_outputs = InferOutputs,
      .paths = ForwardPaths(),
  };
}

}  // namespace deformd::conv
