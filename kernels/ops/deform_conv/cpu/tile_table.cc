#include "kernels/ops/deform_conv/cpu/tile_table.h"

#include <algorithm>

namespace deformd::conv::cpu {

template <typename Real>
TileTable<Real>::TileTable(const Layer& layer, const TilePoints& points,
                           const SamplingTable<Real>& table)
    : layer_(layer), points_(points), table_(table) {
  const int32_t out_width = points.extent.out_width;
  auto row = static_cast<int32_t>(points.pixels.begin / out_width);
  auto column = static_cast<int32_t>(points.pixels.begin % out_width);
  for (int pixel = 0; pixel < points.size(); ++pixel) {
    table.origins[pixel] = layer.rows.Base(row, 0);
    table.origins[table.stride + pixel] = layer.columns.Base(column, 0);
    if (++column == out_width) {
      column = 0;
      ++row;
    }
  }
}

template <typename Real>
const SamplingTable<Real>& TileTable<Real>::ForChannel(int64_t channel) {
  const int64_t group = channel / layer_.offset_group_channels();
  if (group == offset_group_) return table_;
  offset_group_ = group;
  const int64_t taps = layer_.taps();
  if (points_.offset.data == nullptr) {
    std::fill_n(table_.offsets, 2 * taps * table_.stride, 0);
  } else {
    CopyMatrix(points_.offset.From(0, 2 * group * taps), TargetOf(table_.offsets, 1, table_.stride),
               points_.size(), 2 * taps);
  }
  if (layer_.has_mask) {
    CopyMatrix(points_.mask.From(0, group * taps), TargetOf(table_.masks, 1, table_.stride),
               points_.size(), taps);
  }
  FillTable(layer_, points_.plane(), table_, points_.size());
  return table_;
}

template class TileTable<float>;
template class TileTable<double>;

}  // namespace deformd::conv::cpu
