// Braze: lazy tensors whose expressions run as fused kernels. This header has the whole API,
// except for the parts whose names programs often have themselves, such as control.h.
#pragma once

// Programs rely on these coming with this header.
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <optional>
#include <source_location>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "braze/creation.h"
#include "braze/custom.h"
#include "braze/device.h"
#include "braze/dtype.h"
#include "braze/elementwise.h"
#include "braze/error.h"
#include "braze/explain.h"
#include "braze/files.h"
#include "braze/indexing.h"
#include "braze/interop.h"
#include "braze/linalg.h"
#include "braze/manipulation.h"
#include "braze/nn.h"
#include "braze/operators.h"
#include "braze/options.h"
#include "braze/products.h"
#include "braze/profile.h"
#include "braze/program.h"
#include "braze/random.h"
#include "braze/reductions.h"
#include "braze/searching.h"
#include "braze/shape.h"
#include "braze/sorting.h"
#include "braze/statistics.h"
#include "braze/tensor.h"
#include "braze/type_info.h"
