#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace deformd {

// The SHA-256 digest of a tensor's elements, which names them in a server's cache.
using Digest = std::array<std::byte, 32>;

Digest Sha256(std::span<const std::byte> bytes);

}  // namespace deformd
