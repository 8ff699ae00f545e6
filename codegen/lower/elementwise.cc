#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {

void lower_elementwise(Context& context) {
  Tiling tiling(context);
  Values values(context);
  std::optional<Bins> bins;
  Stores stores(context, values,
                context.schedule.bins > 0 ? &bins.emplace(context, tiling) : nullptr);
  tiling.for_each_vector([&](absl::Span<const Vector> vectors) {
    stores.add_points(tiling.points(vectors));
    stores.flush();
  });
  if (bins) bins->finish();
}

}  // namespace braze::codegen
