#pragma once

// The maths of BorderAlign, for both back ends.

#include <cstdint>

#include "kernels/core/bilinear_clamped.h"
#include "kernels/ops/border_align/view.h"
#include "kernels/ops/fault.h"

namespace deformd::border {

// A point's two neighbours along one axis, as offsets in a plane.
template <typename Real>
struct Neighbours {
  int32_t low = -1;  // Negative for a dead coordinate.
  int32_t high = -1;
  Real high_weight = 0;

  DEFORMD_PORTABLE bool live() const { return low >= 0; }

  DEFORMD_PORTABLE Real Blend(Real at_low, Real at_high) const {
    return (1 - high_weight) * at_low + high_weight * at_high;
  }
};

// Rounding must not break the ties along a flat stretch of a side.
template <typename Real>
DEFORMD_PORTABLE Real BlendKeepingTies(Real first, Real first_weight, Real second,
                                       Real second_weight) {
  return first == second ? first : first_weight * first + second_weight * second;
}

// The three of a box's coordinates that one side depends on.
template <typename T>
struct SideEnds {
  SideEnds() = default;

  // `side` is 0 to 3 for top, left, bottom and right.
  DEFORMD_PORTABLE SideEnds(const View& view, int64_t image, int64_t box, int side) {
    const int64_t corners = (image * view.box_count + box) * 4;
    const int axis = side % 2;
    const int corner = side - axis;
    place = view.boxes.Load<T>(corners + corner + 1 - axis);
    start = view.boxes.Load<T>(corners + corner + axis);
    end = view.boxes.Load<T>(corners + 2 - corner + axis);
  }

  Wide<T> place = 0;
  Wide<T> start = 0;
  Wide<T> end = 0;
};

// One side of a box: its points move along one axis and share their place across it.
template <typename T>
class Side {
 public:
  using Real = Wide<T>;

  DEFORMD_PORTABLE Side(const View& view, int64_t image, int64_t box, int side)
      : Side(view, SideEnds<T>(view, image, box, side), side) {}

  DEFORMD_PORTABLE Side(const View& view, const SideEnds<T>& ends, int side) {
    const int axis = side % 2;
    start_ = ends.start;
    step_ = view.per_step.Divide(ends.end - start_);
    size_ = axis == 0 ? view.width : view.height;
    stride_ = axis == 0 ? 1 : view.width;
    across_ = Locate(ends.place, axis == 0 ? view.height : view.width, axis == 0 ? view.width : 1);
  }

  DEFORMD_PORTABLE const Neighbours<Real>& across() const { return across_; }
  DEFORMD_PORTABLE int32_t stride() const { return stride_; }

  // Dead also where the whole side is. With a `stride` of 1 it gives indices along the axis.
  DEFORMD_PORTABLE Neighbours<Real> Along(int32_t point, int32_t stride) const {
    const Neighbours<Real> along = Locate(start_ + sampling::Product(point, step_), size_, stride);
    return across_.live() ? along : Neighbours<Real>{};
  }

  DEFORMD_PORTABLE Neighbours<Real> Along(int32_t point) const { return Along(point, stride_); }

 private:
  DEFORMD_PORTABLE static Neighbours<Real> Locate(double coordinate, int32_t size, int32_t stride) {
    const bool live = LiveRange(ClampRule::kAlign, size).Contains(coordinate);
    const auto sample = SampleClamped<Real>(ClampRule::kAlign, live ? coordinate : 0, size);
    return {live ? sample.low * stride : -1, live ? sample.high * stride : -1, sample.high_weight};
  }

  double start_;
  double step_;
  int32_t size_;
  int32_t stride_;
  Neighbours<Real> across_;
};

inline constexpr int kDirectChannels = 4;

// The tasks of AlignDirectly: a side of a box in kDirectChannels channels.
DEFORMD_PORTABLE int64_t DirectTasks(const View& view) {
  return view.images * CeilDiv(view.channels, kDirectChannels) * view.box_count * kSides;
}

// Samples the input where it lies.
template <typename T>
DEFORMD_PORTABLE void AlignDirectly(const View& view, int64_t task) {
  using Real = Wide<T>;
  const int32_t runs = CeilDiv(view.channels, kDirectChannels);
  const auto which = static_cast<int>(task % kSides);
  const int64_t box = task / kSides % view.box_count;
  const int64_t image = task / kSides / view.box_count / runs;
  const auto first = static_cast<int32_t>(task / kSides / view.box_count % runs * kDirectChannels);
  const Side<T> side(view, image, box, which);
  const T* planes = static_cast<const T*>(view.input) +
                    ((image * kSides + which) * view.channels + first) * view.pixels();

  Real largest[kDirectChannels] = {};
  int32_t argmax[kDirectChannels] = {};
  for (int32_t point = 0; point <= view.steps; ++point) {
    const Neighbours<Real> along = side.Along(point);
    for (int channel = 0; channel < kDirectChannels; ++channel) {
      const auto at = [&](int32_t offset) {
        const T* line = planes + int64_t{channel} * view.pixels() + offset;
        return side.across().Blend(Widen(line[side.across().low]), Widen(line[side.across().high]));
      };
      const bool live = along.live() && first + channel < view.channels;
      const Real value = live ? BlendKeepingTies(at(along.low), 1 - along.high_weight,
                                                 at(along.high), along.high_weight)
                              : 0;
      if (point == 0 || value > largest[channel]) {
        largest[channel] = value;
        argmax[channel] = point;
      }
    }
  }
  for (int channel = 0; channel < kDirectChannels; ++channel) {
    if (first + channel >= view.channels) break;
    const int64_t at = view.OutputAt(image, first + channel, box) + which;
    if (view.output != nullptr) static_cast<T*>(view.output)[at] = Narrow<T>(largest[channel]);
    if (view.argmax != nullptr) view.argmax[at] = argmax[channel];
  }
}

// What the boxes add to one plane of the input's gradient.
template <typename T>
class PlaneTerms {
 public:
  using Real = Wide<T>;

  DEFORMD_PORTABLE PlaneTerms(const View& view, int64_t plane)
      : view_(view),
        image_(plane / view.channels / kSides),
        side_(static_cast<int>(plane / view.channels % kSides)),
        first_(view.OutputAt(image_, static_cast<int32_t>(plane % view.channels), 0) + side_) {}

  DEFORMD_PORTABLE int64_t count() const { return view_.box_count; }

  DEFORMD_PORTABLE Real Gradient(int64_t box) const {
    return Widen(static_cast<const T*>(view_.grad_output)[first_ + box * kSides]);
  }

  struct Term {
    Real gradient = 0;
    int32_t point = 0;
    SideEnds<T> ends;
  };

  DEFORMD_PORTABLE Term Load(int64_t box) const {
    return {Gradient(box), view_.given_argmax[first_ + box * kSides], {view_, image_, box, side_}};
  }

  template <typename Add>
  DEFORMD_PORTABLE void Visit(int64_t box, const Term& term, const Add& add) const {
    const auto& [gradient, point, ends] = term;
    const Side<T> side(view_, ends, side_);
    const Neighbours<Real>& across = side.across();
    const Neighbours<Real> along = side.Along(point);
    const Real near = gradient * (1 - across.high_weight);
    const Real far = gradient * across.high_weight;
    if (point < 0 || point > view_.steps) {
      RaiseFault(view_.fault, view_.outputs() - (first_ + box * kSides));
    } else if (along.live() && gradient != 0) {
      add(across.low + along.low, near * (1 - along.high_weight));
      add(across.low + along.high, near * along.high_weight);
      add(across.high + along.low, far * (1 - along.high_weight));
      add(across.high + along.high, far * along.high_weight);
    }
  }

 private:
  const View& view_;
  int64_t image_;
  int side_;
  int64_t first_;
};

}  // namespace deformd::border
