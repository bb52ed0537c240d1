// A Triton backend that copies its input to its output, so that Triton is timed with native code.
// Its wheel has no header, so the few functions of its backend API are declared here.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>

// Handles and errors are opaque pointers, and enumerations are ints.
extern "C" {
void* TRITONBACKEND_RequestInputByIndex(void* request, uint32_t index, void** input);
void* TRITONBACKEND_InputProperties(void* input, const char** name, int* type,
                                    const int64_t** shape, uint32_t* rank, uint64_t* bytes,
                                    uint32_t* buffers);
void* TRITONBACKEND_InputBuffer(void* input, uint32_t index, const void** data, uint64_t* bytes,
                                int* memory, int64_t* device);
void* TRITONBACKEND_ResponseNew(void** response, void* request);
void* TRITONBACKEND_ResponseOutput(void* response, void** output, const char* name, int type,
                                   const int64_t* shape, uint32_t rank);
void* TRITONBACKEND_OutputBuffer(void* output, void** data, uint64_t bytes, int* memory,
                                 int64_t* device);
void* TRITONBACKEND_ResponseSend(void* response, uint32_t flags, void* error);
void* TRITONBACKEND_ModelInstanceReportStatistics(void* instance, void* request, bool success,
                                                  uint64_t start_ns, uint64_t compute_start_ns,
                                                  uint64_t compute_end_ns, uint64_t end_ns);
void* TRITONBACKEND_RequestRelease(void* request, uint32_t flags);
}

namespace {

constexpr uint32_t kFinalResponse = 1;
constexpr uint32_t kReleaseAll = 1;

void Check(const void* error) {
  if (error != nullptr) std::abort();
}

uint64_t Nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Echo(void* instance, void* request) {
  const uint64_t start = Nanoseconds();
  void* input = nullptr;
  int type = 0;
  const int64_t* shape = nullptr;
  uint32_t rank = 0;
  uint64_t bytes = 0;
  uint32_t buffers = 0;
  Check(TRITONBACKEND_RequestInputByIndex(request, 0, &input));
  Check(TRITONBACKEND_InputProperties(input, nullptr, &type, &shape, &rank, &bytes, &buffers));

  void* response = nullptr;
  void* output = nullptr;
  void* target = nullptr;
  int memory = 0;  // The CPU's.
  int64_t device = 0;
  Check(TRITONBACKEND_ResponseNew(&response, request));
  Check(TRITONBACKEND_ResponseOutput(response, &output, "output", type, shape, rank));
  Check(TRITONBACKEND_OutputBuffer(output, &target, bytes, &memory, &device));
  for (uint32_t index = 0; index < buffers; ++index) {
    const void* source = nullptr;
    Check(TRITONBACKEND_InputBuffer(input, index, &source, &bytes, &memory, &device));
    target = mempcpy(target, source, bytes);
  }
  Check(TRITONBACKEND_ResponseSend(response, kFinalResponse, nullptr));
  const uint64_t end = Nanoseconds();
  Check(
      TRITONBACKEND_ModelInstanceReportStatistics(instance, request, true, start, start, end, end));
  Check(TRITONBACKEND_RequestRelease(request, kReleaseAll));
}

}  // namespace

extern "C" void* TRITONBACKEND_ModelInstanceExecute(void* instance, void** requests,
                                                    uint32_t count) {
  for (void* const request : std::span(requests, count)) Echo(instance, request);
  return nullptr;
}
