#include "codegen/lower/schedules.h"
#include "codegen/lower/stores.h"
#include "codegen/lower/transposed_tiles.h"

namespace braze::codegen {

void lower_elementwise(Context& context) {
  Tiling tiling(context);
  Values values(context);
  std::optional<Bins> bins;
  Stores stores(context, values,
                context.schedule.bins > 0 ? &bins.emplace(context, tiling) : nullptr);
  std::optional<TransposedTiles> tiles;
  if (!context.schedule.transposed.empty()) tiles.emplace(context, tiling, values);
  tiling.for_each_vector([&](absl::Span<const Vector> vectors) {
    if (tiles) tiles->read(vectors);
    stores.add_points(tiling.points(vectors));
    stores.flush();
  });
  if (bins) bins->finish();
}

}  // namespace braze::codegen
