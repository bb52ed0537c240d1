#include <algorithm>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "client/ctl/commands.h"
#include "kernels/core/error.h"

namespace deformd::ctl {
namespace {

using Row = std::vector<std::string>;

// Rows of equal length, in aligned columns under a title; nothing if there are none.
std::string Table(std::string_view title, const std::vector<Row>& rows) {
  if (rows.empty()) return "";
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, size_t width) {
      return std::max(cell.size(), width);
    });
  }
  std::string text = absl::StrCat("\n", title, ":\n");
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      absl::StrAppendFormat(&text, "  %-*s", widths[column], row[column]);
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += "\n";
  }
  return text;
}

std::vector<Row> TensorRows(const std::vector<TensorInfo>& tensors) {
  std::vector<Row> rows;
  rows.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) {
    rows.push_back({tensor.name, tensor.shape, (tensor.optional ? "Optional. " : "") + tensor.doc});
  }
  return rows;
}

std::vector<Row> AttributeRows(const std::vector<AttributeInfo>& attributes) {
  std::vector<Row> rows;
  for (const AttributeInfo& attribute : attributes) {
    std::string values = attribute.choices.empty() ? std::string(NameOf(attribute.type))
                                                   : absl::StrJoin(attribute.choices, "|");
    if (attribute.required) values += ", required";
    if (attribute.default_value) values += ", default " + AttributeText(*attribute.default_value);
    rows.push_back({attribute.name, values, attribute.doc});
  }
  return rows;
}

std::string Overview(const ServerInfo& server) {
  std::vector<Row> rows;
  rows.reserve(server.operators.size());
  for (const OperatorInfo& op : server.operators) rows.push_back({op.name, op.doc});
  return absl::StrCat("deformd ", server.version, " on ", server.device, " (", server.device_model,
                      "), for requests of up to ", server.max_request_bytes >> 20, " MiB\n",
                      Table("Operators", rows));
}

}  // namespace

absl::StatusOr<std::string> OpsCommand(Client& client, const CallOptions& options,
                                       const std::optional<std::string>& op) {
  ABSL_ASSIGN_OR_RETURN(const ServerInfo server, client.Describe(options));
  if (!op) return Overview(server);
  ABSL_ASSIGN_OR_RETURN(const OperatorInfo info, server.FindOperator(*op));
  return absl::StrCat(info.name, ": ", info.doc, "\n", Table("Inputs", TensorRows(info.inputs)),
                      Table("Attributes", AttributeRows(info.attributes)),
                      Table("Outputs", TensorRows(info.outputs)));
}

}  // namespace deformd::ctl
