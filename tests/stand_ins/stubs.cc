// The rest of the stand-in driver, whose functions do nothing, and a cuDNN that refuses everything.
#include "runtime/cuda/driver.h"
#include "support/shared_library.h"

extern "C" {
int stand_in_success() { return 0; }
int stand_in_refusal() { return 3000; }  // CUDNN_STATUS_NOT_SUPPORTED
size_t stand_in_version() { return 91400; }
const char* stand_in_text() { return "the stand-in refuses"; }
}

#define BRAZE_ALIAS(function, stub) \
  asm(".weak " BRAZE_QUOTE(function) "\n.set " BRAZE_QUOTE(function) ", " #stub);
#define BRAZE_SUCCEEDS(function) BRAZE_ALIAS(function, stand_in_success)
BRAZE_DRIVER_FUNCTIONS(BRAZE_SUCCEEDS)

BRAZE_ALIAS(cudnnBackendCreateDescriptor, stand_in_refusal)
BRAZE_ALIAS(cudnnBackendDestroyDescriptor, stand_in_refusal)
BRAZE_ALIAS(cudnnBackendExecute, stand_in_refusal)
BRAZE_ALIAS(cudnnBackendFinalize, stand_in_refusal)
BRAZE_ALIAS(cudnnBackendGetAttribute, stand_in_refusal)
BRAZE_ALIAS(cudnnBackendSetAttribute, stand_in_refusal)
BRAZE_ALIAS(cudnnCreate, stand_in_refusal)
BRAZE_ALIAS(cudnnSetStream, stand_in_refusal)
BRAZE_ALIAS(cudnnGetErrorString, stand_in_text)
BRAZE_ALIAS(cudnnGetLastErrorString, stand_in_text)
BRAZE_ALIAS(cudnnGetVersion, stand_in_version)
