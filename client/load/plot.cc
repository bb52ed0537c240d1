#include "client/load/plot.h"

#include <algorithm>
#include <cmath>
#include <format>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

namespace deformd::load {
namespace {

constexpr size_t kColours = 6;

// The plotting area, within a 520 by 340 picture.
constexpr double kLeft = 60;
constexpr double kRight = 496;
constexpr double kTop = 12;
constexpr double kBottom = 292;

Tick TickAt(double value) { return {value, std::format("{:.10g}", value)}; }

struct Frame {
  double X(double value) const {
    return std::lerp(kLeft, kRight, (value - x.front().value) / (x.back().value - x.front().value));
  }
  double Y(double value) const {
    const double low = y.front().value;
    return std::lerp(kBottom, kTop, std::log(value / low) / std::log(y.back().value / low));
  }

  std::vector<Tick> x;
  std::vector<Tick> y;
};

std::string Line(std::string_view style, double x1, double y1, double x2, double y2) {
  return std::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2,
                     y2);
}

std::string Label(std::string_view anchor, double x, double y, std::string_view text) {
  return std::format(R"(<text text-anchor="{}" x="{:.1f}" y="{:.1f}">{}</text>)", anchor, x, y,
                     EscapeHtml(text));
}

std::string Axes(const Frame& frame, std::string_view x_title) {
  std::string svg;
  for (const auto& [value, label] : frame.x) {
    const double x = frame.X(value);
    svg += Line("grid", x, kTop, x, kBottom) + Label("middle", x, kBottom + 18, label);
  }
  for (const auto& [value, label] : frame.y) {
    const double y = frame.Y(value);
    svg += Line("grid", kLeft, y, kRight, y) + Label("end", kLeft - 8, y + 4, label);
  }
  return absl::StrCat(svg, Label("middle", (kLeft + kRight) / 2, kBottom + 40, x_title),
                      R"svg(<g transform="rotate(-90)">)svg",
                      Label("middle", -(kTop + kBottom) / 2, 12, "latency, ms"), "</g>");
}

std::string Curve(const Frame& frame, const Series& series, size_t index) {
  std::string corners;
  std::string dots;
  for (const Point& point : series.points) {
    const double x = frame.X(point.x);
    const double y = frame.Y(point.latency);
    corners += std::format("{:.1f},{:.1f} ", x, y);
    dots += std::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4"><title>{}</title></circle>)", x, y,
                        EscapeHtml(point.tooltip));
  }
  return std::format("<g class=\"c{}\"><polyline points=\"{}\"/>{}</g>\n", index % kColours,
                     corners, dots);
}

}  // namespace

std::vector<Tick> LinearTicks(double max) {
  if (max <= 0) max = 1;
  const double unit = std::pow(10, std::floor(std::log10(max / 6)));
  double gap = 10 * unit;
  for (const double multiple : {5, 2, 1}) {
    if (6 * multiple * unit >= max) gap = multiple * unit;
  }
  std::vector<Tick> ticks = {TickAt(0)};
  while (ticks.back().value < max) ticks.push_back(TickAt(gap * ticks.size()));
  return ticks;
}

std::vector<Tick> LogTicks(double min, double max) {
  const std::vector<double> multiples =
      max / min > 1000 ? std::vector{1.0} : std::vector{1., 2., 5.};
  std::vector<Tick> ticks;
  for (int power = static_cast<int>(std::floor(std::log10(min))) - 1;; ++power) {
    for (const double multiple : multiples) {
      const double value = multiple * std::pow(10, power);
      if (value <= min) ticks.clear();
      ticks.push_back(TickAt(value));
      if (value > max) return ticks;
    }
  }
}

std::string PlotHtml(Plot plot) {
  std::vector<double> latencies;
  for (Series& series : plot.series) {
    std::erase_if(series.points, [](const Point& point) { return !std::isnormal(point.latency); });
    for (const Point& point : series.points) latencies.push_back(point.latency);
  }
  if (latencies.empty()) return "";
  if (plot.limit) latencies.push_back(*plot.limit);
  const auto [min, max] = std::ranges::minmax(latencies);
  const Frame frame{plot.x_ticks, LogTicks(min, max)};

  std::string svg = Axes(frame, plot.x_title);
  if (plot.limit) {
    const double y = frame.Y(*plot.limit);
    svg += Line("limit", kLeft, y, kRight, y) + Label("start", kLeft + 6, y - 6, "p99 limit");
  }
  std::string legend;
  for (size_t index = 0; index < plot.series.size(); ++index) {
    svg += Curve(frame, plot.series[index], index);
    legend += KeyHtml(index, plot.series[index].name);
  }
  return std::format(
      "<figure><h2>{0}</h2><p class=\"legend\">{1}</p>\n"
      "<svg viewBox=\"0 0 520 340\" role=\"img\" aria-label=\"{0}\">{2}</svg></figure>\n",
      EscapeHtml(plot.title), legend, svg);
}

std::string KeyHtml(size_t index, std::string_view name) {
  return std::format(R"(<span><i class="c{}"></i>{}</span>)", index % kColours, EscapeHtml(name));
}

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace deformd::load
