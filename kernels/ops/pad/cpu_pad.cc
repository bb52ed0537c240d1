#include <cstring>

#include "kernels/core/host_types.h"
#include "kernels/ops/pad/cpu.h"
#include "kernels/ops/pad/paths.h"

namespace deformd::pad {
namespace {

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

void Pad(const Item& item, const Step& step) {
  const Problem& problem = *item.problem;
  const Grid grid(MergedAxes(problem.inputs[0]->shape, problem), Direction::kForward);
  const uint64_t fill = FillPattern(problem);
  VisitDType(problem.inputs[0]->dtype, [&]<typename T>(std::type_identity<T>) {
    using Bits = hwy::MakeUnsigned<T>;
    ForEachPatch(grid, problem.outputs[0]->elements(), step, [&](const Patch& patch) {
      PadPatch(grid, patch, static_cast<const Bits*>(item.inputs[0]), static_cast<Bits>(fill),
               static_cast<Bits*>(item.outputs[0]));
    });
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Kernel>> MakeCpuForward(const Problem& /*problem*/,
                                                       const Target& target) {
  return MakeCpuKernel(Pad, target);
}

}  // namespace deformd::pad
