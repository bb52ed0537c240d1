#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "kernels/core/attribute.h"
#include "kernels/core/tensor_spec.h"

namespace deformd {

struct TensorSchema {
  std::string_view name;
  std::string_view shape;  // For people, as "(N,C,H,W)".
  std::string_view doc;
  bool optional = false;
  // A layer's parameter: requests share a launch only if they share it, and clients cache it.
  bool weight = false;
};

struct AttributeSchema {
  std::string_view name;
  AttributeType type;
  std::string_view doc;
  std::optional<AttributeValue> default_value = std::nullopt;
  bool required = false;
  std::vector<std::string_view> choices = {};
};

// An operator's interface: the one source for validation, self-description and help.
struct OpSchema {
  std::string_view name;
  std::string_view doc;
  std::vector<TensorSchema> inputs;
  std::vector<AttributeSchema> attributes;
  std::vector<TensorSchema> outputs;
};

// A call's specs and attributes in schema order, with nothing where one is left out.
struct Arguments {
  std::vector<std::optional<TensorSpec>> inputs;
  std::vector<std::optional<AttributeValue>> attributes;

  // The attribute at `index`, which is present and holds the T that its AttributeType names.
  template <typename T>
  const T& attribute(int index) const {
    return std::get<T>(*attributes[index]);
  }
};

// Refuses unknown, missing and malformed arguments, and fills in defaults.
absl::StatusOr<Arguments> BindArguments(const OpSchema& schema, const ByName<TensorSpec>& inputs,
                                        const ByName<AttributeValue>& attributes);

// The position of the output called `name`.
absl::StatusOr<int> FindOutput(const OpSchema& schema, std::string_view name);

}  // namespace deformd
