#include "kernels/ops/registry.h"

#include <absl/strings/str_join.h>

#include "kernels/core/error.h"
#include "kernels/ops/border_align/border_align.h"
#include "kernels/ops/deform_conv/deform_conv.h"
#include "kernels/ops/pad/pad.h"
#include "kernels/ops/roi_pool/roi_pool.h"

namespace deformd {

std::span<const Operator> Operators() {
  static const auto* const kOperators = new std::vector<Operator>{
      conv::ForwardOperator(),      conv::BackwardOperator(),      conv::PackOperator(),
      pool::PsroiForwardOperator(), pool::PsroiBackwardOperator(), pool::RoiForwardOperator(),
      pool::RoiBackwardOperator(),  border::ForwardOperator(),     border::BackwardOperator(),
      pad::ForwardOperator(),       pad::BackwardOperator(),
  };
  return *kOperators;
}

absl::StatusOr<const Operator*> FindOperator(std::string_view name) {
  for (const Operator& op : Operators()) {
    if (op.schema.name == name) return &op;
  }
  const auto append_name = [](std::string* text, const Operator& op) {
    text->append(op.schema.name);
  };
  return InvalidArgument("unknown operator ", Quote(name), ", expected one of ",
                         absl::StrJoin(Operators(), ", ", append_name));
}

}  // namespace deformd
