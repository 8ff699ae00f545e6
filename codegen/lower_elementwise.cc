#include "codegen/schedules.h"
#include "codegen/stores.h"

namespace braze::codegen {

void lower_elementwise(Context& context) {
  Tiling tiling(context);
  Values values(context);
  Stores stores(context, tiling, values);
  tiling.sweep([&](absl::Span<const Run> runs) {
    stores.add_points(runs);
    stores.flush();
  });
}

}  // namespace braze::codegen
