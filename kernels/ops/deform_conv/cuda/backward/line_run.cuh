#pragma once

// A *line* is one tap of one offset group, for a warp's 16 rows. The warp resolves a run of
// lines into a table. It then multiplies each point's four corners by its column gradients, and
// sums over the group's channels. Both gradients are linear in those four products.

#include <cstdint>

#include "kernels/ops/deform_conv/cuda/backward/rows.cuh"
#include "kernels/ops/deform_conv/cuda/corners.cuh"
#include "kernels/ops/deform_conv/cuda/operand.cuh"

namespace deformd::conv::gpu {

inline constexpr int kMaxLines = 10;  // A whole 3x3 kernel, whose taps share cache lines.
inline constexpr int kTurns = kMaxLines * kPatchPositions / kWarpLanes;
inline constexpr int kRowsAtOnce = kWarpLanes / kStepVectors;
inline constexpr int kLaneRows = kPatchPositions / kRowsAtOnce;

// The grid goes through spans of lines, then rows. Only `lanes` changes the result's bits.
struct PointParams {
  BackwardParams slice;
  Divisor32 lanes;        // Adjacent ones that share a point. Narrow groups lie side by side.
  Divisor32 inner_count;  // Lines go through taps first or, side by side, through groups.
  bool taps_inner;
  int32_t run_lines;
  int32_t span_lines;
  Divisor32 spans;
};

template <typename T>
struct LineTable {
  struct alignas(kVectorBytes) Products {
    Wide<T> at[4];
  };

  // The padding spreads lines over the banks.
  Point<T> points[kMaxLines][kPatchPositions + 1];
  Products products[kMaxLines][kPatchPositions + 1];
};

template <typename T, typename Stored>
class LineRun {
 public:
  __device__ __forceinline__ LineRun(const PointParams& plan, LineTable<T>& table,
                                     int32_t first_row, int32_t first_line, int32_t lines)
      : plan_(plan),
        params_(plan.slice),
        table_(table),
        first_row_(first_row),
        first_line_(first_line),
        lines_(lines) {}

  // The rows that only pad the slice get dead points, and so columns of zeros.
  __device__ __forceinline__ void Resolve() const {
    const bool padding = OwnRow() >= params_.piece.positions;
    ForEachPoint([&](const PointReader<T>& reader, const auto& raw, int index, const Line& line) {
      Point<T> point = reader.Resolve(raw, line.tap, params_.boundary_slope);
      if (padding) point = {0, Point<T>::kFlag, {}};
      table_.points[index][OwnPosition()] = point;
    });
  }

  // Chunks of channels come outermost, so that the taps find their corners in L1.
  __device__ __forceinline__ void Multiply() const {
    const int lanes = plan_.lanes.value();
    const int slot = LaneIndex() % kStepVectors;
    for (int32_t first = 0; first < params_.blocking.offset_group_vectors.value(); first += lanes) {
      for (int index = 0; index < lines_; index += kStepVectors / plan_.lanes) {
        MultiplyVector(index + slot / plan_.lanes, first + slot % plan_.lanes, first > 0);
      }
    }
  }

  __device__ __forceinline__ void WriteGradients() const {
    const int32_t row = OwnRow();
    if (row >= params_.piece.positions) return;
    const Piece& piece = params_.piece;
    const Pixel pixel = PixelOfRow(piece, row);
    const uint64_t stride = piece.geometry_stride;
    const uint64_t offsets = FirstChannel(piece, params_.offset_channels, stride, pixel);
    const uint64_t masks = FirstChannel(piece, params_.mask_channels, stride, pixel);
    const Wide<T> scale = RowScale(params_, row);
    ForEachPoint([&](const PointReader<T>& reader, const auto& raw, int index, const Line& line) {
      const Landing<T> at = reader.Land(raw, line.tap);
      const Slopes slopes = SlopesAt(at, table_.products[index][OwnPosition()]);
      const bool sloped = params_.boundary_slope ? at.touches() : at.live();
      const uint32_t point = line.group * params_.layer.taps() + line.tap;
      const uint64_t down = offsets + 2 * (point * stride);
      const Wide<T> factor = at.mask * scale;
      Put(params_.grad_offset, params_.offset_bytes, down, sloped ? slopes.down * factor : 0);
      Put(params_.grad_offset, params_.offset_bytes, down + stride,
          sloped ? slopes.right * factor : 0);
      Put(params_.grad_mask, params_.mask_bytes, masks + point * stride,
          at.live() ? slopes.value * scale : 0);
    });
  }

 private:
  struct Line {
    int32_t group;
    int32_t tap;
  };

  struct Slopes {
    Wide<T> value;
    Wide<T> down;
    Wide<T> right;
  };

  static __device__ __forceinline__ int OwnPosition() { return LaneIndex() % kPatchPositions; }
  __device__ __forceinline__ int32_t OwnRow() const { return first_row_ + OwnPosition(); }

  // Lines past the run's end repeat its last.
  __device__ __forceinline__ Line LineAt(int index) const {
    const int32_t line = first_line_ + min(index, lines_ - 1);
    const int32_t outer = line / plan_.inner_count;
    const int32_t inner = line % plan_.inner_count;
    return plan_.taps_inner ? Line{outer, inner} : Line{inner, outer};
  }

  // The half warps take turns at the lines, with a lane for each row.
  template <typename Visit>
  __device__ __forceinline__ void ForEachPoint(const Visit& visit) const {
    const auto index_of = [](int turn) { return 2 * turn + LaneIndex() / kPatchPositions; };
    const PointReader<T> reader(params_, params_.piece, PixelOfRow(params_.piece, OwnRow()));
    uint32_t points[kTurns];
    typename PointReader<T>::Raw raw[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const Line line = LineAt(index_of(turn));
      points[turn] = line.group * params_.layer.taps() + line.tap;
    }
    reader.Load(points, raw);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (index_of(turn) < lines_) visit(reader, raw[turn], index_of(turn), LineAt(index_of(turn)));
    }
  }

  __device__ __forceinline__ void MultiplyVector(int index, int32_t group_vector, bool add) const {
    using Gradient = ColumnGradient<T, Stored>;
    const int32_t group_vectors = params_.blocking.offset_group_vectors.value();
    const bool real = index < lines_ && group_vector < group_vectors;
    const bool sloped = params_.wants_slopes();
    const Line line = LineAt(index);
    const int32_t vector = line.group * group_vectors + min(group_vector, group_vectors - 1);
    const int first_position = LaneIndex() / kStepVectors;
    ColumnPlace place(params_, vector);
    place.row += first_row_ + first_position;
    place.index += line.tap * params_.block_vectors.value();
    const int32_t rows = real ? params_.rows - first_row_ - first_position : 0;

    Gradient gradients[kLaneRows] = {};
    Corners<T> corners[kLaneRows];
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const int below = i * kRowsAtOnce;
      if (sloped && below < rows) {
        gradients[i] = Gradient::First(params_, place)[below * params_.row_vectors];
      }
    }
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      corners[i].Fetch(table_.points[min(index, lines_ - 1)][first_position + i * kRowsAtOnce],
                       params_.piece.source + static_cast<uint32_t>(vector * kVectorBytes),
                       params_.blocking.pixel_vectors * kVectorBytes);
    }
    Wide<T> products[4 * kLaneRows] = {};
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (i * kRowsAtOnce >= rows) continue;
      if (sloped) Dot(corners[i], gradients[i], &products[4 * i]);
      if (params_.columns == nullptr) continue;
      // A point at the boundary has real corners, and must not turn their Inf into NaN.
      const bool dead = params_.boundary_slope && corners[i].weights.AllZero();
      StoreColumn(params_.operand, params_.columns, place.row + int64_t{i} * kRowsAtOnce,
                  params_.row_vectors, place.index, dead ? Vector<T>{} : corners[i].Blend());
    }
    if (sloped) KeepProducts(products, index, add);
  }

  static __device__ __forceinline__ void Dot(const Corners<T>& corners,
                                             const ColumnGradient<T, Stored>& gradient,
                                             Wide<T>* products) {
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const auto values = BitCast<Vector<T>>(corners.values[corner]);
#pragma unroll
      for (int i = 0; i < Vector<T>::kSize; ++i) {
        products[corner] = fma(Widen(values[i]), gradient[i], products[corner]);
      }
    }
  }

  // Sums over a point's lanes, which divide the rows among themselves as they go.
  __device__ __forceinline__ void KeepProducts(Wide<T> (&products)[4 * kLaneRows], int index,
                                               bool add) const {
    const int lanes = plan_.lanes.value();
    const int lane = LaneIndex() % plan_.lanes;
    if (lanes > 1) FoldLanes<16>(products, 1);
    if (lanes > 2) FoldLanes<8>(products, 2);
    if (lanes > 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) products[i] += __shfl_xor_sync(kWholeWarp, products[i], 4);
    }
    if (index >= lines_ || lane >= kLaneRows) return;
    const int first = lane % 2 * 2 + lane / 2;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      if (i > 0 && i * lanes >= kLaneRows) break;
      auto& kept = table_.products[index][LaneIndex() / kStepVectors + (first + i) * kRowsAtOnce];
      auto sums = add ? kept : typename LineTable<T>::Products{};
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) sums.at[corner] += products[4 * i + corner];
      kept = sums;
    }
  }

  static __device__ __forceinline__ Slopes SlopesAt(const Landing<T>& at,
                                                    LineTable<T>::Products products) {
    Wide<T> rows[2];
    Wide<T> steps[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const bool on_plane = row == 0 ? at.y.has_low : at.y.has_high;
      const Wide<T> left = on_plane && at.x.has_low ? products.at[2 * row] : 0;
      const Wide<T> right = on_plane && at.x.has_high ? products.at[2 * row + 1] : 0;
      rows[row] = (1 - at.x.fraction) * left + at.x.fraction * right;
      steps[row] = right - left;
    }
    const Wide<T> down = at.y.fraction;
    return {(1 - down) * rows[0] + down * rows[1], rows[1] - rows[0],
            (1 - down) * steps[0] + down * steps[1]};
  }

  static __device__ __forceinline__ void Put(void* map, int bytes, uint64_t index, Wide<T> value) {
    if (map == nullptr) return;
    if (bytes == sizeof(T)) {
      static_cast<T*>(map)[index] = Narrow<T>(value);
    } else {
      static_cast<Wide<T>*>(map)[index] = value;
    }
  }

  const PointParams& plan_;
  const BackwardParams& params_;
  LineTable<T>& table_;
  int32_t first_row_;
  int32_t first_line_;
  int32_t lines_;
};

}  // namespace deformd::conv::gpu
