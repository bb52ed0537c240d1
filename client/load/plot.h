#pragma once

// Line plots of latency as inline SVG. report.css styles them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace deformd::load {

struct Tick {
  double value;
  std::string label;
};

// Round values from 0 to at least `max`.
std::vector<Tick> LinearTicks(double max);

// Round values that enclose a positive range, for a logarithmic axis.
std::vector<Tick> LogTicks(double min, double max);

struct Point {
  double x;
  double latency;  // In milliseconds. A point with NaN is left out.
  std::string tooltip;
};

struct Series {
  std::string name;
  std::vector<Point> points = {};
};

struct Plot {
  std::string title;
  std::string x_title;
  std::vector<Tick> x_ticks;  // The first and last are the axis's ends.
  std::vector<Series> series = {};
  std::optional<double> limit = std::nullopt;  // A latency to draw a line at.
};

// A <figure>, or nothing for a plot with no points.
std::string PlotHtml(Plot plot);

// An entry of a legend. `index` picks the colour.
std::string KeyHtml(size_t index, std::string_view name);

std::string EscapeHtml(std::string_view text);

}  // namespace deformd::load
