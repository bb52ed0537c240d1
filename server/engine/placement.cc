#include "server/engine/placement.h"

#include <algorithm>

#include "kernels/core/error.h"

namespace deformd::server {
namespace {

// Its errors continue "input 'mask' ".
absl::Status CheckRoom(const RegionRef& room, const TensorSpec& spec) {
  const int64_t size = room.region->spec().bytes;
  if (room.offset < 0 || room.bytes < 0 || room.bytes > size - room.offset) {
    return InvalidArgument("is given ", room.bytes, " bytes at offset ", room.offset,
                           ", expected a range within its region's ", size, " bytes");
  }
  if (room.bytes < spec.bytes()) {
    return InvalidArgument("is given ", room.bytes, " bytes of its region, expected ", spec.bytes(),
                           " for ", spec);
  }
  const int64_t alignment = SizeOf(spec.dtype);
  if (room.on_device() && reinterpret_cast<uintptr_t>(room.device_data()) % alignment != 0) {
    return InvalidArgument("is at offset ", room.offset,
                           " of its region, expected an address that is a multiple of ", alignment);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<RegionRef>> Arrange(std::string_view role,
                                               const std::vector<TensorSchema>& schema,
                                               const std::vector<std::optional<TensorSpec>>& specs,
                                               const ByName<RegionRef>& rooms) {
  std::vector<RegionRef> places(schema.size());
  for (const auto& [name, room] : rooms) {
    const size_t index = std::ranges::find(schema, name, &TensorSchema::name) - schema.begin();
    const absl::Status fits = index < schema.size() && specs[index]
                                  ? CheckRoom(room, *specs[index])
                                  : InvalidArgument("is given a region, but the request has none");
    if (!fits.ok()) return InvalidArgument(role, " ", Quote(name), " ", fits.message());
    places[index] = {room.region, room.offset, specs[index]->bytes()};
  }
  return places;
}

// One object or allocation may have been registered twice.
bool Overlap(const RegionRef& left, const RegionRef& right) {
  if (&left == &right || !left.region || !right.region) return false;
  const RegionSpec& first = left.region->spec();
  const RegionSpec& second = right.region->spec();
  const int64_t left_start = first.offset + left.offset;
  const int64_t right_start = second.offset + right.offset;
  return first.key == second.key &&
         std::max(left_start, right_start) <
             std::min(left_start + left.bytes, right_start + right.bytes);
}

}  // namespace

absl::StatusOr<Placement> Placement::Create(const Plan& plan, const RegionRefs& refs) {
  const OpSchema& schema = plan.op->schema;
  Placement placement;
  ABSL_ASSIGN_OR_RETURN(placement.inputs,
                        Arrange("input", schema.inputs, plan.problem.inputs, refs.inputs));
  ABSL_ASSIGN_OR_RETURN(placement.outputs,
                        Arrange("output", schema.outputs, plan.problem.outputs, refs.outputs));
  for (size_t index = 0; index < placement.outputs.size(); ++index) {
    const auto overlaps = std::bind_front(Overlap, std::cref(placement.outputs[index]));
    if (std::ranges::any_of(placement.inputs, overlaps) ||
        std::ranges::any_of(placement.outputs, overlaps)) {
      return InvalidArgument("output '", schema.outputs[index].name,
                             "' overlaps another tensor in its region, expected room of its own");
    }
  }
  return placement;
}

}  // namespace deformd::server
