#include "tests/conformance/conformance_case.h"

#include <algorithm>
#include <cstdlib>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <nlohmann/json.hpp>

#include "client/files/tensor_file.h"
#include "kernels/core/error.h"
#include "kernels/core/tolerance.h"
#include "tests/reference/reference.h"

namespace deformd {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

AttributeValue AttributeFrom(const json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_array()) return value.get<Ints>();
  return value.get<std::string>();
}

absl::Status CheckEqual(const HostTensor& got, const HostTensor& want) {
  if (got.dtype() != want.dtype()) return Wrong("it is ", got.spec(), ", expected ", want.spec());
  const auto bytes = got.bytes();
  const auto differing = std::ranges::mismatch(bytes, want.bytes()).in1;
  if (differing == bytes.end()) return absl::OkStatus();
  const int64_t index = (differing - bytes.begin()) / SizeOf(got.dtype());
  return Wrong("value ", index, " is ", got.ToDoubles()[index], ", expected exactly ",
               want.ToDoubles()[index]);
}

// Near ties may fall either way, so the reference judges an argmax that differs from the case's.
absl::Status CheckArgmax(const HostRequest& request, const HostTensor& got,
                         const HostTensor& want) {
  ABSL_ASSIGN_OR_RETURN(const reference::Outputs outputs, reference::Evaluate(request));
  const std::vector<double> points = got.ToDoubles();
  std::vector<double> expected = want.ToDoubles();
  for (size_t index = 0; index < points.size(); ++index) {
    if (outputs.at("argmax").accepts(index, points[index])) expected[index] = points[index];
  }
  return CheckEqual(got, HostTensor::FromDoubles(want.spec(), expected));
}

absl::Status CheckOutput(const ConformanceCase& test, const std::string& name,
                         const HostTensor& got) {
  const HostTensor& want = test.expected.at(name);
  if (got.shape() != want.shape() || IsFloating(got.dtype()) != IsFloating(want.dtype())) {
    return Wrong("it is ", got.spec(), ", expected ", want.spec());
  }
  if (name == "argmax") return CheckArgmax(test.request, got, want);
  if (test.tolerance == 0 || !IsFloating(want.dtype())) return CheckEqual(got, want);
  return CompareValues(got.ToDoubles(), want.ToDoubles(), test.tolerance).status();
}

}  // namespace

absl::Status ConformanceCase::Check(const absl::StatusOr<ByName<HostTensor>>& result) const {
  if (error) {
    const absl::Status& status = result.status();
    if (absl::IsInvalidArgument(status) && absl::StrContains(status.message(), *error)) {
      return absl::OkStatus();
    }
    return Wrong("the status is ", status, ", expected INVALID_ARGUMENT naming ", Quote(*error));
  }
  ABSL_RETURN_IF_ERROR(result.status());
  for (const auto& [name, want] : expected) {
    if (!result->contains(name)) return Wrong("output ", Quote(name), " is missing");
    ABSL_RETURN_IF_ERROR(
        WithContext("output " + Quote(name), CheckOutput(*this, name, result->at(name))));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<fs::path>> ConformanceFiles() {
  const char* chosen = std::getenv("DEFORMD_CONFORMANCE");  // NOLINT(concurrency-mt-unsafe)
  const fs::path folder = chosen ? chosen : "../shared/conformance";
  std::vector<fs::path> files;
  std::error_code error;
  for (const fs::path& file : fs::directory_iterator(folder, error)) {
    if (file.extension() == ".safetensors") files.push_back(file);
  }
  if (files.empty()) {
    return absl::NotFoundError(absl::StrCat("no conformance cases in ", folder.string(),
                                            "; DEFORMD_CONFORMANCE names another folder"));
  }
  std::ranges::sort(files);
  return files;
}

absl::StatusOr<ConformanceCase> ReadConformanceCase(const fs::path& file) try {
  ABSL_ASSIGN_OR_RETURN(const Safetensors contents, ReadSafetensors(file));
  const ByName<std::string>& metadata = contents.metadata;
  ConformanceCase test{.request = {.op = metadata.at("op")}};
  const json attributes = json::parse(metadata.at("attrs"));
  for (const auto& [name, value] : attributes.items()) {
    test.request.attributes[name] = AttributeFrom(value);
  }
  for (const auto& [key, tensor] : contents.tensors) {
    std::string_view name = key;
    if (absl::ConsumePrefix(&name, "in."))
      test.request.inputs.emplace(name, tensor);
    else if (absl::ConsumePrefix(&name, "out."))
      test.expected.emplace(name, tensor);
  }
  if (metadata.contains("error")) {
    test.error = metadata.at("error");
    return test;
  }
  if (test.expected.empty()) return InvalidArgument(file.string(), " expects nothing");
  test.tolerance = json::parse(metadata.at("tolerance"));
  return test;
} catch (const std::exception& error) {
  return InvalidArgument(file.string(), " lacks a case's metadata: ", error.what());
}

}  // namespace deformd
