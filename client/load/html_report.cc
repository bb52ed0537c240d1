#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "client/load/plot.h"
#include "client/load/report.h"

namespace deformd::load {
namespace {

constexpr std::string_view kStyle =
#include "report_css.inc"
    ;

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>deformd load test</title>
<style>%s</style>
<main>
<h1>deformd load test</h1>
%s</main>
</html>
)";

// `inner` is HTML already.
std::string Element(std::string_view tag, std::string_view style, std::string_view inner) {
  const std::string attribute = style.empty() ? "" : absl::StrCat(" class=\"", style, "\"");
  return absl::StrCat("<", tag, attribute, ">", inner, "</", tag, ">\n");
}

std::string Text(std::string_view tag, std::string_view text, std::string_view style = "") {
  return Element(tag, style, EscapeHtml(text));
}

std::string Section(std::string_view title, std::string_view inner) {
  return Element("section", "", absl::StrCat(Text("h2", title), inner));
}

std::string Cards(const Results& results) {
  const Step& step = results.Headline();
  const int64_t wrong = results.AllChecks().wrong.count;
  const auto card = [](std::string_view value, std::string_view name, bool bad = false) {
    return Element("div", bad ? "bad" : "", Text("b", value) + EscapeHtml(name));
  };
  return Element("div", "cards",
                 card(Figure(step.throughput()), "requests/s") +
                     card(Figure(step.all.latency.Quantile(0.5)), "p50, ms") +
                     card(Figure(step.all.latency.Quantile(0.99)), "p99, ms") +
                     card(Figure(step.all.mean_batch_size()), "mean batch size") +
                     card(absl::StrCat(results.Failed()), "failed", results.Failed() > 0) +
                     card(absl::StrCat(wrong), "wrong", wrong > 0));
}

Plot LatencyAgainstThroughput(const Results& results) {
  std::vector<const Step*> by_load;
  double most = 0;
  for (const Step& step : results.steps) {
    by_load.push_back(&step);
    most = std::max(most, step.throughput());
  }
  std::ranges::sort(by_load, {},
                    [](const Step* step) { return step->pace.rate + step->pace.concurrency; });
  Plot plot{.title = "Latency against throughput",
            .x_title = "successful requests/s",
            .x_ticks = LinearTicks(most),
            .limit = results.p99_limit};
  for (const int percent : {50, 90, 99}) {
    Series& series = plot.series.emplace_back(Series{absl::StrCat("p", percent)});
    for (const Step* step : by_load) {
      const double latency = step->all.latency.Quantile(percent / 100.0);
      series.points.push_back(
          {step->throughput(), latency,
           absl::StrCat(PaceText(step->pace), ": ", Figure(step->throughput()), " requests/s, ",
                        series.name, " ", Figure(latency), " ms")});
    }
  }
  return plot;
}

Plot Percentiles(const Results& results) {
  // Each further nine takes the same width.
  const auto position = [](double percent) { return -std::log10(1 - percent / 100); };
  const Step& step = results.Headline();
  Plot plot{"Percentiles at " + PaceText(step.pace), "share of requests", {}};
  for (const double percent : {0., 50., 90., 99., 99.9}) {
    plot.x_ticks.push_back({position(percent), absl::StrCat(percent, "%")});
  }
  for (size_t index = 0; index < results.workloads.size(); ++index) {
    Series& series = plot.series.emplace_back(Series{results.workloads[index].name});
    for (const double percent : {10., 25., 50., 75., 90., 95., 98., 99., 99.5, 99.9}) {
      const double latency = step.by_workload[index].latency.Quantile(percent / 100);
      series.points.push_back(
          {position(percent), latency,
           absl::StrCat(series.name, ": p", percent, " ", Figure(latency), " ms")});
    }
  }
  return plot;
}

// `extra` holds HTML for one more cell of each row, if anything.
std::string TableSection(const Table& table, const std::vector<std::string>& extra = {}) {
  std::string rows;
  for (size_t row = 0; row < table.rows.size(); ++row) {
    const std::string_view tag = row == 0 ? "th" : "td";
    std::string cells;
    for (const std::string& cell : table.rows[row]) cells += Text(tag, cell);
    if (!extra.empty()) cells += Element(tag, "wide", extra[row]);
    rows += Element("tr", "", cells);
  }
  return Section(table.title, Element("table", "", rows));
}

// A legend, then a bar for each step that shows its phases' shares.
std::vector<std::string> PhaseBars(const Results& results) {
  std::string legend;
  for (size_t phase = 0; phase < kPhases.size(); ++phase) legend += KeyHtml(phase, kPhases[phase]);
  std::vector<std::string> cells = {Element("div", "legend", legend)};
  for (const Step& step : results.steps) {
    const PhaseTimes means = step.all.mean_phases();
    std::string parts;
    for (size_t phase = 0; phase < kPhases.size() && step.all.succeeded() > 0; ++phase) {
      absl::StrAppendFormat(&parts, R"(<i class="c%d" style="flex:%.1f" title="%s"></i>)", phase,
                            1000 * means[phase] / step.all.latency.mean(), kPhases[phase]);
    }
    cells.push_back(Element("div", "bar", parts));
  }
  return cells;
}

std::string Setup(const Results& results, std::string_view command) {
  std::string entries;
  for (const auto* list : {&results.servers, &results.workloads}) {
    for (const auto& [name, description] : *list) {
      entries += Text("dt", name) + Text("dd", description);
    }
  }
  return Section("Set-up", Element("dl", "", entries) + Text("pre", command));
}

}  // namespace

std::string HtmlReport(const Results& results, std::string_view command) {
  std::string body = Text("p", Conclusion(results), "lead");
  if (const std::optional<std::string> failure = results.Failure()) {
    body += Text("p", "The run failed: " + *failure, "note bad");
  }
  body += Cards(results);
  std::string warnings;
  for (const std::string& warning : Warnings(results)) warnings += Text("li", warning);
  if (!warnings.empty()) body += Element("ul", "note", warnings);
  body += Element("div", "plots",
                  PlotHtml(LatencyAgainstThroughput(results)) + PlotHtml(Percentiles(results)));
  body += TableSection(StepsTable(results));
  body += TableSection(PhasesTable(results), PhaseBars(results));
  for (const Table& table : Breakdowns(results)) body += TableSection(table);
  return absl::StrFormat(kPage, kStyle, body + Setup(results, command));
}

}  // namespace deformd::load
