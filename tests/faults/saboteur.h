#pragma once

// A library to preload into the real server, where it makes real faults in that process's own CUDA
// context. Making a file of one of these names, in the folder that the variable names, sets it off.

#include <string>

namespace deformd::saboteur {

inline constexpr char kFolderVariable[] = "DEFORMD_SABOTAGE";

inline constexpr char kFault[] = "fault";  // The next batch has a kernel that writes to address 0.
inline constexpr char kHang[] = "hang";    // The next batch has a kernel that spins for 4 s.
inline constexpr char kStarve[] = "starve";  // Each allocation of a mebibyte asks for a tebibyte.

// For LD_PRELOAD.
std::string LibraryPath();

}  // namespace deformd::saboteur
