#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/ops/divisor.h"
#include "kernels/ops/pad/axis.h"
#include "kernels/ops/unroll.h"

namespace deformd::pad {

// The readers of an input form a grid. A run is a line of it along its longest axis.
template <typename Index>
struct ReaderRun {
  Index runs = 1;  // In the whole grid.
  Index start = 0;
  Index stride = 0;
  Readers<Index> along = {.direct = 1};

  DEFORMD_PORTABLE Index count() const { return along.count(); }
  DEFORMD_PORTABLE Index operator[](Index reader) const { return start + along[reader] * stride; }
};

// As many readers as an input has for most pads of two axes.
inline constexpr int kFewReaders = 4;

template <typename Index>
struct FewReaders {
  Index count = 1;
  Index positions[kFewReaders] = {};  // Only if the count is at most kFewReaders.
};

// The map between flat positions in a tensor and in its padded form, for one direction.
template <typename Index>
struct IndexMap {
  static constexpr int kMaxAxes = 8;

  int32_t rank = 0;
  Axis<Index> axes[kMaxAxes];
  Divisor<Index> written[kMaxAxes];  // The sizes of the tensor that this direction writes.

  // The positions along each written axis that are a plain copy of one position of the other.
  Span<Index> copied[kMaxAxes];
  Index strides[kMaxAxes] = {};  // Of the tensor that is read.
  Index shift = 0;               // Where the copy of the first written element would be.

  // Where `count` written elements are copied from, or kNoSource if they are not one plain copy.
  // Most are, and this is much less work than the functions below.
  DEFORMD_PORTABLE Index CopyOf(Index position, Index count) const {
    bool plain = position >= 0;
    // Unsigned, since sums may wrap for elements that are not plain.
    auto source = static_cast<std::make_unsigned_t<Index>>(shift);
    DEFORMD_NO_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis, count = 1) {
      const Index coordinate = TakeCoordinate(axis, position);
      plain &= coordinate >= copied[axis].begin && coordinate + count <= copied[axis].end;
      source += static_cast<decltype(source)>(coordinate) * strides[axis];
    }
    return plain ? static_cast<Index>(source) : kNoSource;
  }

  // Forward.
  DEFORMD_PORTABLE Index SourceOf(Index output) const {
    Index position = 0;
    DEFORMD_NO_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis) {
      const Index source = axes[axis].SourceOf(TakeCoordinate(axis, output));
      if (source == kNoSource) return kNoSource;
      position += source * strides[axis];
    }
    return position;
  }

  // Backward: the outputs that read `input`, in an order that depends on the shape alone.
  DEFORMD_PORTABLE ReaderRun<Index> RunOf(Index input, Index which) const {
    ReaderRun<Index> run;
    DEFORMD_NO_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis) {
      Readers<Index> readers = ReadersAlong(axis, input);
      Index stride = strides[axis];
      if (readers.count() == 0) return {.runs = 0};
      if (readers.count() > run.count()) {
        std::swap(readers, run.along);
        std::swap(stride, run.stride);
      }
      const Index later = readers.count() == 1 ? which : which / readers.count();
      run.start += readers[which - later * readers.count()] * stride;
      run.runs *= readers.count();
      which = later;
    }
    return run;
  }

  DEFORMD_PORTABLE FewReaders<Index> FewReadersOf(Index input) const {
    FewReaders<Index> few;
    DEFORMD_NO_UNROLL
    for (int axis = rank - 1; axis >= 0; --axis) {
      const Readers<Index> readers = ReadersAlong(axis, input);
      const Index first = readers[0] * strides[axis];
      for (Index& position : few.positions) position += first;
      if (readers.count() == 1) continue;
      if (readers.count() == 0) return {.count = 0};
      // With so few readers, either this axis has them all or two axes have two each.
      const Index second = readers[1] * strides[axis] - first;
      if (few.count == 1) {
        few.positions[1] += second;
        few.positions[2] += readers.count() > 2 ? readers[2] * strides[axis] - first : 0;
        few.positions[3] += readers.count() > 3 ? readers[3] * strides[axis] - first : 0;
      } else {
        few.positions[2] = few.positions[0] + second;
        few.positions[3] = few.positions[1] + second;
      }
      few.count *= readers.count();
    }
    return few;
  }

 private:
  DEFORMD_PORTABLE Readers<Index> ReadersAlong(int axis, Index& position) const {
    const Index input = TakeCoordinate(axis, position);
    if (input < copied[axis].begin || input >= copied[axis].end) return axes[axis].ReadersOf(input);
    return {.first = input + axes[axis].before(), .direct = 1};
  }

  DEFORMD_PORTABLE Index TakeCoordinate(int axis, Index& position) const {
    const Index outer = axis == 0 ? 0 : written[axis].Quotient(position);
    const Index coordinate = position - outer * written[axis].value();
    position = outer;
    return coordinate;
  }
};

enum class Direction : uint8_t { kForward, kBackward };

// The elements in a slice of the first axis.
struct SliceSizes {
  SliceSizes(std::span<const Axis<int64_t>> axes, Direction direction) {
    for (const Axis<int64_t>& axis : axes.subspan(1)) {
      written *= axis.padded();
      read *= axis.size();
    }
    if (direction == Direction::kBackward) std::swap(written, read);
  }

  int64_t written = 1;
  int64_t read = 1;
};

// The tensor that `direction` writes is not empty, and Index holds every position.
template <typename Index, typename Axes>
IndexMap<Index> MakeIndexMap(const Axes& axes, Direction direction) {
  const bool forward = direction == Direction::kForward;
  IndexMap<Index> map;
  map.rank = static_cast<int32_t>(axes.size());
  uint64_t stride = 1;
  uint64_t shift = 0;
  for (int index = map.rank - 1; index >= 0; --index) {
    const Axis<int64_t>& wide = axes[index];
    const Axis<Index> axis(wide.mode(), wide.size(), wide.before(), wide.padded());
    map.axes[index] = axis;
    map.written[index] = Divisor<Index>(forward ? axis.padded() : axis.size());
    map.copied[index] = forward ? axis.CopiedOutputs() : axis.CopiedInputs();
    map.strides[index] = static_cast<Index>(stride);
    shift += stride * (forward ? -axis.before() : axis.before());
    stride *= forward ? axis.size() : axis.padded();
  }
  map.shift = static_cast<Index>(shift);
  return map;
}

}  // namespace deformd::pad
