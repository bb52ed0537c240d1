#pragma once

// When to send. Nothing here reads a clock.

#include <cstdint>
#include <optional>
#include <random>

namespace deformd::load {

// How hard one step pushes: a closed loop of `concurrency` calls, or an open loop at `rate`.
struct Pace {
  int concurrency = 0;
  double rate = 0;  // Requests a second.
  bool poisson = false;
  bool warm_up = false;

  bool open_loop() const { return rate > 0; }
};

inline constexpr double kMaxRate = 1e7;

// An open loop's send times, in seconds from its start. They are made one at a time, so falling
// behind them takes no memory.
class Arrivals {
 public:
  Arrivals(const Pace& pace, double seconds, uint64_t seed)
      : pace_(pace), seconds_(seconds), random_(seed) {}

  bool done() const { return next_ >= seconds_; }
  double next() const { return next_; }
  void Advance();

  // How many are left, the next included. For Poisson arrivals, the expected number.
  int64_t remaining() const;

 private:
  Pace pace_;
  double seconds_;
  std::mt19937_64 random_;
  int64_t taken_ = 0;
  double next_ = 0;
};

// Finds the highest rate that passes a test: doubles or halves until one rate has passed and
// another has failed, then bisects.
class RateSearch {
 public:
  static constexpr double kPrecision = 1.05;

  // Tries no rate below `lowest`.
  RateSearch(double first, double lowest);

  // The rate to try, or nothing once the search is over.
  std::optional<double> next() const { return next_; }
  void Record(bool passed);

 private:
  double lowest_;
  std::optional<double> next_;
  std::optional<double> passed_;
  std::optional<double> failed_;
};

}  // namespace deformd::load
