#include <cstring>

#include "kernels/core/host_types.h"
#include "kernels/ops/pad/index_map.h"
#include "kernels/ops/pad/paths.h"
#include "kernels/ops/pad/validate.h"
#include "kernels/runtime/parallel.h"

namespace deformd::pad {
namespace {

constexpr int64_t kTaskElements = 1 << 16;

// A tensor as planes of rows of cells. A cell is one element, or a short unpadded last axis, such
// as the channels of a pixel, which would make too short a row.
struct Grid {
  Grid(Axes axes, Direction direction) : forward(direction == Direction::kForward) {
    if (axes.size() > 1 && axes.back().unpadded() && axes.back().size() < 64) {
      cell = axes.back().size();
      axes.pop_back();
    }
    for (Axis<int64_t>* axis : {&columns, &rows}) {
      if (axes.empty()) break;
      *axis = axes.back();
      axes.pop_back();
    }
    planes = MakeIndexMap<int64_t>(axes, direction);
  }

  bool forward;
  IndexMap<int64_t> planes;
  Axis<int64_t> rows;
  Axis<int64_t> columns;
  int64_t cell = 1;
};

// Some columns of some rows of one plane of the written tensor.
struct Patch {
  int64_t plane;
  Span<int64_t> rows;
  Span<int64_t> columns;
};

// Shares the written tensor among the threads.
void ForEachPatch(const Grid& grid, int64_t elements, int threads,
                  absl::FunctionRef<void(const Patch&)> write) {
  const int64_t height = grid.forward ? grid.rows.padded() : grid.rows.size();
  const int64_t width = grid.forward ? grid.columns.padded() : grid.columns.size();
  const int64_t cells = elements / grid.cell;
  const int64_t task_cells = kTaskElements / grid.cell;
  ParallelFor(threads, CeilDiv(cells, task_cells), [&](int64_t task, int /*thread*/) {
    const int64_t end = std::min(cells, (task + 1) * task_cells);
    for (int64_t at = task * task_cells; at < end;) {
      const int64_t column = at % width;
      const int64_t row = at / width % height;
      const int64_t columns = std::min(width - column, end - at);
      const int64_t rows = columns < width ? 1 : std::min(height - row, (end - at) / width);
      write({at / width / height, {row, row + rows}, {column, column + columns}});
      at += rows * columns;
    }
  });
}

// The part of `span` that lies in `limits`, or an empty span inside them.
Span<int64_t> Clip(Span<int64_t> span, Span<int64_t> limits) {
  return {std::clamp(span.begin, limits.begin, limits.end),
          std::clamp(span.end, limits.begin, limits.end)};
}

// By value, since stores of bytes could otherwise change the axes for all the compiler knows.
template <typename Bits>
void PadPatch(const Grid& grid, const Patch patch, const Bits* input, Bits fill, Bits* output) {
  const Axis<int64_t> rows = grid.rows;
  const Axis<int64_t> columns = grid.columns;
  const int64_t cell = grid.cell;
  const int64_t plane = grid.planes.SourceOf(patch.plane);
  const auto [begin, end] = patch.columns;
  const auto copied = Clip(columns.CopiedOutputs(), patch.columns);
  for (int64_t row = patch.rows.begin; row < patch.rows.end; ++row) {
    Bits* to = output + (patch.plane * rows.padded() + row) * columns.padded() * cell;
    const int64_t source = rows.SourceOf(row);
    if (plane == kNoSource || source == kNoSource) {
      std::fill(to + begin * cell, to + end * cell, fill);
      continue;
    }
    const Bits* from = input + (plane * rows.size() + source) * columns.size() * cell;
    const auto extend = [&](int64_t first, int64_t last) {
      if (columns.mode() == Mode::kConstant) {
        std::fill(to + first * cell, to + last * cell, fill);
      } else if (cell == 1) {
        for (int64_t at = first; at < last; ++at) to[at] = from[columns.SourceOf(at)];
      } else {
        for (int64_t at = first; at < last; ++at) {
          std::copy_n(from + columns.SourceOf(at) * cell, cell, to + at * cell);
        }
      }
    };
    extend(begin, copied.begin);
    if (copied.begin < copied.end) {
      std::memcpy(to + copied.begin * cell, from + (copied.begin - columns.before()) * cell,
                  (copied.end - copied.begin) * cell * sizeof(Bits));
    }
    extend(copied.end, end);
  }
}

// Sums the readers of each element in some columns of a row. `first` is the plane's first run.
template <typename T>
void SumReaders(const Grid& grid, int64_t plane, const ReaderRun<int64_t>& first,
                const Readers<int64_t>& rows, Span<int64_t> columns, const T* padded, T* row) {
  const int64_t row_size = grid.columns.padded() * grid.cell;
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    const Readers<int64_t> across = grid.columns.ReadersOf(column);
    for (int64_t element = 0; element < grid.cell; ++element) {
      double sum = 0;
      const auto add = [&](const ReaderRun<int64_t>& planes) {
        for (int64_t p = 0; p < planes.count(); ++p) {
          for (int64_t r = 0; r < rows.count(); ++r) {
            const int64_t start = (planes[p] * grid.rows.padded() + rows[r]) * row_size + element;
            for (int64_t c = 0; c < across.count(); ++c) {
              sum += hwy::ConvertScalarTo<double>(padded[start + across[c] * grid.cell]);
            }
          }
        }
      };
      if (first.runs > 0) add(first);
      for (int64_t run = 1; run < first.runs; ++run) add(grid.planes.RunOf(plane, run));
      row[column * grid.cell + element] = hwy::ConvertScalarTo<T>(sum);
    }
  }
}

template <typename T>
void FoldPatch(const Grid& grid, const Patch& patch, const T* padded, T* sums) {
  const auto plane = grid.planes.RunOf(patch.plane, 0);
  const auto [begin, end] = patch.columns;
  const auto copied = Clip(grid.columns.CopiedInputs(), patch.columns);
  for (int64_t row = patch.rows.begin; row < patch.rows.end; ++row) {
    T* to = sums + (patch.plane * grid.rows.size() + row) * grid.columns.size() * grid.cell;
    const Readers<int64_t> rows = grid.rows.ReadersOf(row);
    if (plane.runs * plane.count() * rows.count() != 1 || copied.begin == copied.end) {
      SumReaders(grid, patch.plane, plane, rows, patch.columns, padded, to);
      continue;
    }
    const int64_t from = (plane[0] * grid.rows.padded() + rows[0]) * grid.columns.padded() +
                         copied.begin + grid.columns.before();
    SumReaders(grid, patch.plane, plane, rows, {begin, copied.begin}, padded, to);
    std::copy_n(padded + from * grid.cell, (copied.end - copied.begin) * grid.cell,
                to + copied.begin * grid.cell);
    SumReaders(grid, patch.plane, plane, rows, {copied.end, end}, padded, to);
  }
}

void Pad(const Item& item, int threads) {
  const Problem& problem = *item.problem;
  const Grid grid(MergedAxes(problem.inputs[0]->shape, problem), Direction::kForward);
  const uint64_t fill = FillPattern(problem);
  VisitDType(problem.inputs[0]->dtype, [&]<typename T>(std::type_identity<T>) {
    using Bits = hwy::MakeUnsigned<T>;
    ForEachPatch(grid, problem.outputs[0]->elements(), threads, [&](const Patch& patch) {
      PadPatch(grid, patch, static_cast<const Bits*>(item.inputs[0]), static_cast<Bits>(fill),
               static_cast<Bits*>(item.outputs[0]));
    });
  });
}

void Fold(const Item& item, int threads) {
  const TensorSpec& sums = *item.problem->outputs[0];
  const Grid grid(MergedAxes(sums.shape, *item.problem), Direction::kBackward);
  VisitFloating(sums.dtype, [&]<typename T>(std::type_identity<T>) {
    ForEachPatch(grid, sums.elements(), threads, [&](const Patch& patch) {
      FoldPatch(grid, patch, static_cast<const T*>(item.inputs[0]),
                static_cast<T*>(item.outputs[0]));
    });
  });
}

std::unique_ptr<Kernel> MakeKernel(void (*run)(const Item&, int), int threads) {
  return MakeStepKernel("", [=](Batch batch, Steps& steps) {
    steps.AddForEach(batch, [=](const Item& item) {
      if (item.problem->outputs[0]->elements() > 0) run(item, threads);
    });
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Kernel>> MakeCpuForward(const Problem& /*problem*/,
                                                       const Target& target) {
  return MakeKernel(Pad, target.device.processors);
}

absl::StatusOr<std::unique_ptr<Kernel>> MakeCpuBackward(const Problem& /*problem*/,
                                                        const Target& target) {
  return MakeKernel(Fold, target.device.processors);
}

}  // namespace deformd::pad
