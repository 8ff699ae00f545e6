// cuDNN is no part of the CUDA toolkit, so a build may lack it, or find only version 8.
#pragma once

#if __has_include(<cudnn_graph.h>) && !defined(BRAZE_WITHOUT_CUDNN)
#include <cudnn_graph.h>
#define BRAZE_WITH_CUDNN
#endif
