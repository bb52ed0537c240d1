#include "kernels/ops/deform_conv/schemas.h"

namespace deformd::conv {
namespace {

constexpr TensorSchema kInputSchema = {"input", "(N,C,H,W)", "The feature map."};
constexpr TensorSchema kOffsetSchema = {
    "offset", "(N,2DK,Ho,Wo)",
    "Row then column shift of each of the K = kh*kw taps, for each of D offset groups."};
constexpr TensorSchema kWeightSchema = {.name = "weight",
                                        .shape = "(Co,C/G,kh,kw)",
                                        .doc = "The filters, in G groups.",
                                        .weight = true};
constexpr TensorSchema kMaskSchema = {.name = "mask",
                                      .shape = "(N,DK,Ho,Wo)",
                                      .doc = "A factor for each sampled point.",
                                      .optional = true};
constexpr TensorSchema kBiasSchema = {.name = "bias",
                                      .shape = "(Co)",
                                      .doc = "Added to each output channel.",
                                      .optional = true,
                                      .weight = true};
constexpr TensorSchema kOutputSchema = {"output", "(N,Co,Ho,Wo)",
                                        "The result, in the type of the input."};

std::vector<AttributeSchema> LayerAttributes(std::initializer_list<AttributeSchema> more = {}) {
  std::vector<AttributeSchema> attributes = {
      {"stride", AttributeType::kInts, "One step, or height and width.", Ints{1}},
      {"dilation", AttributeType::kInts, "One spacing of taps, or height and width.", Ints{1}},
      {"padding", AttributeType::kInts,
       "One size, height and width, or top, left, bottom and right.", Ints{0}},
      {.name = "precision",
       .type = AttributeType::kChoice,
       .doc = "tf32 lets float32 products round their operands to 10 fraction bits.",
       .default_value = "full",
       .choices = {"full", "tf32"}},
      {.name = "layout",
       .type = AttributeType::kChoice,
       .doc = "With nhwc, every tensor that has an axis N has its channels last.",
       .default_value = "nchw",
       .choices = {"nchw", "nhwc"}},
      {"master_weights", AttributeType::kBool,
       "Takes float32 weights and biases beside half precision, and rounds them to it.", false},
  };
  attributes.insert(attributes.end(), more);
  return attributes;
}

}  // namespace

OpSchema ForwardSchema() {
  return {
      .name = "deform_conv2d",
      .doc = "Deformable convolution: DCNv1, or DCNv2 with a mask.",
      .inputs = {kInputSchema, kOffsetSchema, kWeightSchema, kMaskSchema, kBiasSchema},
      .attributes = LayerAttributes(),
      .outputs = {kOutputSchema},
  };
}

OpSchema BackwardSchema() {
  return {
      .name = "deform_conv2d_backward",
      .doc = "The gradients of deform_conv2d.",
      .inputs = {{"grad_output", kOutputSchema.shape, "The gradient of the output."},
                 kInputSchema,
                 kOffsetSchema,
                 kWeightSchema,
                 kMaskSchema},
      .attributes = LayerAttributes(
          {{"boundary_slope", AttributeType::kBool,
            "Gives a point at exactly -1 an offset gradient, as torchvision does.", false}}),
      .outputs = {{"grad_input", kInputSchema.shape, "The gradient of the input."},
                  {"grad_offset", kOffsetSchema.shape, "The gradient of the offset."},
                  {"grad_weight", kWeightSchema.shape, "Summed over this request's images."},
                  {"grad_bias", kBiasSchema.shape, "Summed over this request's images."},
                  {.name = "grad_mask",
                   .shape = kMaskSchema.shape,
                   .doc = "The gradient of the mask, if there is one.",
                   .optional = true}},
  };
}

OpSchema PackSchema() {
  return {
      .name = "deform_conv2d_pack",
      .doc = "A deformable convolution, with the ordinary one that derives its offset and mask.",
      .inputs = {kInputSchema,
                 kWeightSchema,
                 kBiasSchema,
                 {.name = "offset_weight",
                  .shape = "(Ca,C,kh,kw)",
                  .doc = "The filters that give 2DK offsets, then DK mask logits if modulated.",
                  .weight = true},
                 {.name = "offset_bias",
                  .shape = "(Ca)",
                  .doc = "Added to the offsets and the mask logits.",
                  .optional = true,
                  .weight = true},
                 {.name = "offset_input",
                  .shape = kInputSchema.shape,
                  .doc = "The map that offset_weight reads, if not the input.",
                  .optional = true}},
      .attributes = LayerAttributes(
          {{"modulated", AttributeType::kBool, "Whether the layer has a mask.", true},
           {"mask_scale", AttributeType::kFloat, "The mask is this times the logits' sigmoid.",
            1.0}}),
      .outputs = {kOutputSchema},
  };
}

}  // namespace deformd::conv
