#pragma once

// Comes first in every file of a sanitizer build. Abseil's containers change their layout when they
// detect a sanitizer, and must keep the one that the prebuilt libraries have.

#include <absl/base/config.h>

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
