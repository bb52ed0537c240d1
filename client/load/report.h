#pragma once

// Results as text, JSON and HTML. They have at least one step.

#include <string>
#include <string_view>
#include <vector>

#include "client/load/results.h"

namespace deformd::load {

std::string TextReport(const Results& results);
std::string JsonReport(const Results& results);
std::string HtmlReport(const Results& results, std::string_view command);

std::string ProgressLine(const Step& step);

// The rest is what the text and the HTML share.

// Three or more significant digits, with no exponent; "-" for NaN.
std::string Figure(double value);

// As "concurrency 8" or "250/s Poisson".
std::string PaceText(const Pace& pace);

// The first row holds the headings, and the first column names each row.
struct Table {
  std::string title;
  std::vector<std::vector<std::string>> rows;
};

Table StepsTable(const Results& results);
Table PhasesTable(const Results& results);

// The headline step by workload and by server, where there are several.
std::vector<Table> Breakdowns(const Results& results);

// The outcome in a sentence.
std::string Conclusion(const Results& results);

// What the reader should know before trusting the figures.
std::vector<std::string> Warnings(const Results& results);

}  // namespace deformd::load
