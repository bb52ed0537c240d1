#include "tests/fuzz/draft.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/ops/registry.h"

namespace deformd::fuzz {
namespace {

int64_t AnyInteger(Choices& choices) {
  const int64_t kind = choices.Below(8);
  if (kind < 6) return choices.Below(20) - 2;
  if (kind == 6) return (uint64_t{1} << choices.Below(64)) - choices.Below(3);
  return choices.Bits<int64_t>();
}

double AnyReal(Choices& choices) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kEdges[] = {
      0,    -1,   -0.5,  1e-30,     1e4,        3e9,
      -3e9, 3e38, 1e300, kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN()};
  const int64_t kind = choices.Below(4);
  if (kind == 0) return choices.From(kEdges);
  return kind == 1 ? choices.Bits<double>() : choices.Bits<int8_t>() / 4.0;
}

AttributeValue AnyValue(const AttributeSchema& schema, Choices& choices) {
  switch (schema.type) {
    case AttributeType::kBool:
      return choices.Below(2) == 1;
    case AttributeType::kChoice:
      return std::string(choices.From(schema.choices));
    case AttributeType::kInts: {
      Ints values(choices.Below(10));
      std::ranges::generate(values, [&] { return AnyInteger(choices); });
      return values;
    }
    default:
      return choices.Below(2) == 0 ? AttributeValue(AnyInteger(choices)) : AnyReal(choices);
  }
}

}  // namespace

Draft::Draft(HostRequest sample) : request(std::move(sample)) {
  for (const auto& [name, tensor] : std::exchange(request.inputs, {})) {
    inputs[name] = {tensor.spec(), tensor.ToDoubles()};
  }
}

void Draft::Edit(Choices& choices) {
  const OpSchema& schema = FindOperator(request.op).value()->schema;
  const int64_t kind = choices.Below(10);
  Input& one = choices.From(inputs).second;
  const TensorSpec before = one.spec;
  const int64_t axis = choices.Below(before.rank());
  if (kind < 2) {
    const int64_t size = AnyInteger(choices);
    for (auto& [name, input] : inputs)
      std::ranges::replace(input.spec.shape, before.shape[axis], size);
  } else if (kind == 2) {
    one.spec.shape[axis] = AnyInteger(choices);
  } else if (kind == 3) {
    const auto dtype = static_cast<DType>(choices.Below(static_cast<int>(DType::kFloat64) + 1));
    const int64_t changed = choices.Below(256);
    for (int bit = 0; auto& [name, input] : inputs) {
      if ((changed >> bit++ & 1) == 0) input.spec.dtype = dtype;
    }
  } else if (kind == 4 && inputs.size() > 1) {
    inputs.erase(std::string(choices.From(inputs).first));
  } else if (kind == 5) {
    request.outputs.emplace_back(choices.From(schema.outputs).name);
  } else if (kind < 8) {
    const AttributeSchema& attribute = choices.From(schema.attributes);
    request.attributes[std::string(attribute.name)] = AnyValue(attribute, choices);
  } else {
    double& value = choices.From(one.values);
    value = AnyReal(choices);
  }
}

HostTensor Draft::Input::ToTensor() const {
  std::vector<double> all(spec.elements());
  for (size_t index = 0; index < all.size(); ++index) {
    all[index] = values[index % values.size()];
  }
  if (IsFloating(spec.dtype)) return HostTensor::FromDoubles(spec, all);
  // Not every double converts to an integer, so these take the low bytes of a clamped one.
  HostTensor tensor(spec);
  const int size = SizeOf(spec.dtype);
  for (size_t index = 0; index < all.size(); ++index) {
    const auto whole = static_cast<int64_t>(std::fmax(std::fmin(all[index], 1e18), -1e18));
    std::memcpy(&tensor.bytes()[index * size], &whole, size);
  }
  return tensor;
}

}  // namespace deformd::fuzz
