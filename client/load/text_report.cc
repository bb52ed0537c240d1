#include <algorithm>
#include <cmath>
#include <format>

#include <absl/strings/str_cat.h>

#include "client/cli/cli.h"
#include "client/load/report.h"

namespace deformd::load {
namespace {

using Row = std::vector<std::string>;

Row TallyHeadings(std::string first) {
  return {std::move(first), "requests/s", "MB/s",  "p50 ms", "p90 ms",
          "p99 ms",         "max ms",     "batch", "ok",     "failed"};
}

Row TallyRow(std::string name, const Tally& tally, const Step& step) {
  Row row = {std::move(name), Figure(step.PerSecond(tally.succeeded())),
             Figure(step.PerSecond(tally.bytes) / 1e6)};
  for (const double fraction : {0.5, 0.9, 0.99, 1.0}) {
    row.push_back(Figure(tally.latency.Quantile(fraction)));
  }
  row.insert(row.end(), {Figure(tally.mean_batch_size()), absl::StrCat(tally.succeeded()),
                         absl::StrCat(tally.failed)});
  return row;
}

std::string Render(const Table& table) {
  std::vector<size_t> widths(table.rows.front().size());
  for (const Row& row : table.rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text = absl::StrCat("\n", table.title, "\n");
  for (const Row& row : table.rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      text += "  " + cli::Printable(column == 0 ? row[column] + padding : padding + row[column]);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::string Figure(double value) {
  if (!std::isfinite(value)) return "-";
  if (value == 0) return "0";
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(value)));
  return std::format("{:.{}f}", value, std::clamp(decimals, 0, 3));
}

std::string PaceText(const Pace& pace) {
  if (pace.warm_up) return "warm-up";
  if (!pace.open_loop()) return absl::StrCat("concurrency ", pace.concurrency);
  return absl::StrCat(Figure(pace.rate), "/s ", pace.poisson ? "Poisson" : "constant");
}

std::string ProgressLine(const Step& step) {
  return std::format("{}  {:.0f}/{:g} s  {} requests/s  p50 {} ms  p99 {} ms  {} failed",
                     PaceText(step.pace), step.elapsed_seconds, step.planned_seconds,
                     Figure(step.throughput()), Figure(step.all.latency.Quantile(0.5)),
                     Figure(step.all.latency.Quantile(0.99)), step.all.failed);
}

Table StepsTable(const Results& results) {
  Table table{"Steps", {TallyHeadings("load")}};
  if (results.p99_limit) table.rows.back().emplace_back("sustained");
  for (const Step& step : results.steps) {
    Row& row = table.rows.emplace_back(TallyRow(PaceText(step.pace), step.all, step));
    if (results.p99_limit) row.emplace_back(step.Sustains(*results.p99_limit) ? "yes" : "no");
  }
  return table;
}

Table PhasesTable(const Results& results) {
  Table table{"Where a request's time went, mean ms", {{"load"}}};
  table.rows.back().insert(table.rows.back().end(), kPhases.begin(), kPhases.end());
  for (const Step& step : results.steps) {
    Row& row = table.rows.emplace_back(Row{PaceText(step.pace)});
    for (const double time : step.all.mean_phases()) row.push_back(Figure(time));
  }
  return table;
}

std::vector<Table> Breakdowns(const Results& results) {
  const Step& step = results.Headline();
  std::vector<Table> tables;
  const auto add = [&](const std::string& kind, const std::vector<Results::Named>& names,
                       const std::vector<Tally>& tallies) {
    if (names.size() < 2) return;
    Table& table = tables.emplace_back(
        Table{absl::StrCat("By ", kind, ", at ", PaceText(step.pace)), {TallyHeadings(kind)}});
    for (size_t index = 0; index < names.size(); ++index) {
      table.rows.push_back(TallyRow(names[index].name, tallies[index], step));
    }
  };
  add("workload", results.workloads, step.by_workload);
  add("server", results.servers, step.by_server);
  return tables;
}

std::string Conclusion(const Results& results) {
  const Step& step = results.Headline();
  std::string text;
  if (results.p99_limit) {
    text = absl::StrCat("Highest rate with p99 within ", *results.p99_limit,
                        " ms: ", results.Best() ? PaceText(step.pace) : "none", ".");
  } else {
    text = absl::StrCat(results.steps.size() > 1 ? "Highest throughput: " : "Throughput: ",
                        Figure(step.throughput()), " requests/s, at ", PaceText(step.pace), ".");
  }
  const Checks checks = results.AllChecks();
  if (checks.checked == 0) return text + " No reply was checked.";
  return absl::StrCat(text, " Of ", checks.checked, " replies checked against the CPU back end, ",
                      checks.wrong.count, checks.wrong.count == 1 ? " was" : " were", " wrong.");
}

std::vector<std::string> Warnings(const Results& results) {
  std::vector<std::string> warnings;
  for (const Step& step : results.steps) {
    const auto warn = [&](const auto&... parts) {
      warnings.push_back(absl::StrCat("At ", PaceText(step.pace), ", ", parts...));
    };
    if (const std::optional<std::string> reason = step.ToolBottleneck()) {
      warn("deformd-load was itself the bottleneck: ", *reason, ".");
    }
    if (step.hit_in_flight_limit) warn("requests had to wait for room under --max-in-flight.");
    if (step.unsent > 0) warn("time ran out with ", step.unsent, " requests unsent.");
    if (step.all.resent > 0) warn(step.all.resent, " were resent after a server was unavailable.");
    for (const auto& [code, error] : step.errors) {
      warn(error.count, " failed with ", code, "; the first: ", error.first);
    }
  }
  if (const int64_t replies = results.Headline().all.succeeded(); replies > 0 && replies < 100) {
    warnings.push_back(absl::StrCat("With only ", replies, " replies, p99 is just the slowest ",
                                    "of them. Raise --duration."));
  }
  return warnings;
}

std::string TextReport(const Results& results) {
  std::string text;
  const auto add_line = [&](const auto&... parts) {
    absl::StrAppend(&text, cli::Printable(absl::StrCat(parts...)), "\n");
  };
  for (const auto& [name, about] : results.servers) add_line("Server    ", name, "  ", about);
  for (const auto& [name, about] : results.workloads) add_line("Workload  ", name, "  ", about);
  text += Render(StepsTable(results)) + Render(PhasesTable(results));
  for (const Table& table : Breakdowns(results)) text += Render(table);
  text += "\n";
  for (const std::string& warning : Warnings(results)) add_line("Warning: ", warning);
  add_line(Conclusion(results));
  return text;
}

}  // namespace deformd::load
