#include "client/load/schedule.h"

#include <algorithm>
#include <cmath>

namespace deformd::load {

void Arrivals::Advance() {
  ++taken_;
  // Dividing, where adding up gaps would drift.
  next_ = pace_.poisson ? next_ + std::exponential_distribution(pace_.rate)(random_)
                        : static_cast<double>(taken_) / pace_.rate;
}

int64_t Arrivals::remaining() const {
  return done() ? 0 : std::max<int64_t>(1, std::llround((seconds_ - next_) * pace_.rate));
}

RateSearch::RateSearch(double first, double lowest)
    : lowest_(lowest), next_(std::min(std::max(first, lowest), kMaxRate)) {}

void RateSearch::Record(bool passed) {
  (passed ? passed_ : failed_) = next_;
  next_.reset();
  if (!failed_) {
    if (*passed_ < kMaxRate) next_ = std::min(*passed_ * 2, kMaxRate);
  } else if (!passed_) {
    if (*failed_ > lowest_) next_ = std::max(*failed_ / 2, lowest_);
  } else if (*failed_ > *passed_ * kPrecision) {
    next_ = std::sqrt(*passed_ * *failed_);
  }
}

}  // namespace deformd::load
