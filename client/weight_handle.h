#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "client/cache_guess.h"
#include "kernels/core/digest.h"
#include "kernels/core/host_tensor.h"

namespace deformd {

// A tensor that never changes, so that it is hashed once and servers can keep it. Copies of a
// handle are cheap and share its bytes; any thread or client may use them.
class WeightHandle {
 public:
  // Copies and hashes the elements. Later changes to `tensor` do not reach the handle.
  explicit WeightHandle(const HostTensor& tensor);

  const TensorSpec& spec() const { return state_->tensor.spec(); }
  std::span<const std::byte> bytes() const { return state_->tensor.bytes(); }
  const Digest& digest() const { return state_->digest; }

 private:
  friend class Client;

  struct State {
    HostTensor tensor;
    Digest digest;
    mutable CacheGuess guess = {};
  };

  std::shared_ptr<const State> state_;
};

}  // namespace deformd
