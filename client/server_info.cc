#include "client/server_info.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "kernels/core/error.h"

namespace deformd {

absl::StatusOr<OperatorInfo> ServerInfo::FindOperator(std::string_view name) const {
  const auto found = std::ranges::find(operators, name, &OperatorInfo::name);
  if (found != operators.end()) return *found;
  const auto append_name = [](std::string* text, const OperatorInfo& op) { text->append(op.name); };
  return InvalidArgument("the server has no operator ", Quote(name), ", expected one of ",
                         absl::StrJoin(operators, ", ", append_name));
}

absl::StatusOr<Request> ServerInfo::WithHandles(HostRequest request) const {
  ABSL_ASSIGN_OR_RETURN(const OperatorInfo op, FindOperator(request.op));
  ByName<WeightHandle> weights;
  for (const TensorInfo& input : op.inputs) {
    if (!input.weight || !request.inputs.contains(input.name)) continue;
    weights.emplace(input.name, request.inputs.extract(input.name).mapped());
  }
  return Request{std::move(request.op), std::move(request.inputs), std::move(weights),
                 std::move(request.attributes), std::move(request.outputs)};
}

}  // namespace deformd
