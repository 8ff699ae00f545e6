#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {

void lower_elementwise(Context& context) {
  Tiling tiling(context);
  Values values(context);
  Stores stores(context, values);
  tiling.for_each_vector([&](absl::Span<const Vector> vectors) {
    stores.add_points(tiling.points(vectors));
    stores.flush();
  });
}

}  // namespace braze::codegen
