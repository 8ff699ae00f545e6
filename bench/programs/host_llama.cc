// The Llama programs as float64 loops on the host. A row holds one token, with its heads in order.
#include <cmath>

#include "bench/programs/host_layers.h"
#include "bench/programs/llama.h"

namespace braze::bench {
namespace {

using HostLayer = LlamaLayer<HostInput>;

Rows host_rms_norm(const Rows& x, const HostInput& gain) {
  return tabulate_rows(std::ssize(x), [&](int64_t row) {
    const Values& values = x[row];
    const double mean_square = dot(values, values) / static_cast<double>(values.size());
    const double scale = 1 / std::sqrt(mean_square + Llama::kEpsilon);
    return tabulate(std::ssize(values), [&](int64_t i) { return values[i] * scale * gain[i]; });
  });
}

// `in` has the tables, and `position_of` gives each row's place in its sequence.
Rows host_rope(const Rows& x, const auto& in, const auto& position_of, const Llama& model) {
  const int64_t half = model.head_size / 2;
  return tabulate_rows(std::ssize(x), [&](int64_t row) {
    return tabulate(std::ssize(x[row]), [&](int64_t i) {
      const int64_t within = i % model.head_size;
      const int64_t entry = position_of(row) * model.head_size + within;
      const double partner = within < half ? -x[row][i + half] : x[row][i - half];
      return x[row][i] * in.cosines[entry] + partner * in.sines[entry];
    });
  });
}

Values head_of(const Values& row, int64_t head, const Llama& model) {
  return {row.begin() + head * model.head_size, row.begin() + (head + 1) * model.head_size};
}

// `attend` takes a row's number, one of its queries, and the key-value head that serves that query.
Rows attend_by_head(const Rows& queries, const Llama& model, const auto& attend) {
  const Rows heads = tabulate_rows(std::ssize(queries) * model.heads, [&](int64_t i) {
    const int64_t row = i / model.heads;
    const int64_t head = i % model.heads;
    return attend(row, head_of(queries[row], head, model), head / model.group());
  });
  return tabulate_rows(std::ssize(queries), [&](int64_t row) {
    return tabulate(model.heads * model.head_size, [&](int64_t i) {
      return heads[row * model.heads + i / model.head_size][i % model.head_size];
    });
  });
}

Rows combine_rows(const Rows& a, const Rows& b, const auto& combine) {
  return tabulate_rows(std::ssize(a), [&](int64_t row) {
    return tabulate(std::ssize(a[row]), [&](int64_t i) { return combine(a[row][i], b[row][i]); });
  });
}

Rows host_finish_layer(const Rows& input, const Rows& attended, const HostLayer& layer,
                       const Llama& model) {
  const Rows x = combine_rows(input, host_linear(attended, layer.output, model.width), std::plus());
  const Rows h = host_rms_norm(x, layer.mlp_gain);
  const Rows gated =
      combine_rows(host_linear(h, layer.gate, model.hidden), host_linear(h, layer.up, model.hidden),
                   [](double gate, double up) { return silu_of(gate) * up; });
  return combine_rows(x, host_linear(gated, layer.down, model.width), std::plus());
}

// A cache after the step has written a row for each sequence at `position`.
struct WrittenCache {
  const Llama& model;
  const HostInput& before;
  int64_t position;
  Rows written;

  // `head` counts through the whole batch.
  [[nodiscard]] Values at(int64_t head, int64_t time) const {
    if (time != position) return read_row(before, head * model.length + time, model.head_size);
    return head_of(written[head / model.kv_heads], head % model.kv_heads, model);
  }

  // All that was written, and of the rest a few rows in each head.
  [[nodiscard]] Expected sample() const {
    const int64_t heads = model.batch * model.kv_heads;
    std::vector<int64_t> times = spread(position, 4);
    for (int64_t time = position; time < model.length; ++time) times.push_back(time);
    Expected expected{.size = heads * model.length * model.head_size};
    for (int64_t head = 0; head < heads; ++head) {
      for (const int64_t time : times) {
        expect_row(expected, head * model.length + time, at(head, time));
      }
    }
    return expected;
  }
};

}  // namespace

std::vector<Expected> host_llama_decode(const HostInputs& inputs, const Llama& model) {
  const DecodeInputs in(inputs, model);
  const auto position = static_cast<int64_t>(in.position[0]);
  const auto rotated = [&](const Rows& rows) {
    return host_rope(rows, in, [&](int64_t /*row*/) { return position; }, model);
  };
  const int64_t kv_width = model.kv_heads * model.head_size;
  Rows x = tabulate_rows(model.batch, [&](int64_t row) {
    return read_row(in.embedding, static_cast<int64_t>(in.tokens[row]), model.width);
  });
  std::vector<Expected> expected;
  for (int64_t i = 0; i < model.layers; ++i) {
    const HostLayer& layer = in.layers[i];
    const Rows h = host_rms_norm(x, layer.attention_gain);
    const Rows queries = rotated(host_linear(h, layer.query, model.heads * model.head_size));
    const WrittenCache keys{model, in.caches[2 * i], position,
                            rotated(host_linear(h, layer.key, kv_width))};
    const WrittenCache values{model, in.caches[2 * i + 1], position,
                              host_linear(h, layer.value, kv_width)};
    const auto attend = [&](int64_t row, const Values& query, int64_t kv_head) {
      const int64_t head = row * model.kv_heads + kv_head;
      return host_attention(
          query, 0, position, [&](int64_t time) { return keys.at(head, time); },
          [&](int64_t time) { return values.at(head, time); });
    };
    x = host_finish_layer(x, attend_by_head(queries, model, attend), layer, model);
    expected.push_back(keys.sample());
    expected.push_back(values.sample());
  }
  if (model.has_logits) {
    x = host_linear(host_rms_norm(x, in.final_gain), in.embedding, model.vocabulary);
  }
  Expected& result = expected.emplace_back(Expected{.size = model.batch * std::ssize(x[0])});
  for (int64_t row = 0; row < model.batch; ++row) expect_row(result, row, x[row]);
  return expected;
}

// Every token's keys and values are needed, but the rest of the layer only for the sampled ones.
std::vector<Expected> host_llama_prefill(const HostInputs& inputs, const Llama& model) {
  const PrefillInputs in(inputs);
  const int64_t tokens = model.batch * model.length;
  const int64_t kv_width = model.kv_heads * model.head_size;
  const auto token_row = [&](int64_t token) { return read_row(in.x, token, model.width); };
  const auto time_of = [&](int64_t token) { return token % model.length; };
  const Rows h = host_rms_norm(tabulate_rows(tokens, token_row), in.layer.attention_gain);
  const Rows keys = host_rope(host_linear(h, in.layer.key, kv_width), in, time_of, model);
  const Rows values = host_linear(h, in.layer.value, kv_width);

  const std::vector<int64_t> sampled = spread(tokens, 64);
  const Rows x =
      tabulate_rows(std::ssize(sampled), [&](int64_t row) { return token_row(sampled[row]); });
  const Rows projected = host_linear(host_rms_norm(x, in.layer.attention_gain), in.layer.query,
                                     model.heads * model.head_size);
  const Rows queries =
      host_rope(projected, in, [&](int64_t row) { return time_of(sampled[row]); }, model);
  const auto attend = [&](int64_t row, const Values& query, int64_t kv_head) {
    const int64_t last = sampled[row];
    return host_attention(
        query, last - time_of(last), last,
        [&](int64_t token) { return head_of(keys[token], kv_head, model); },
        [&](int64_t token) { return head_of(values[token], kv_head, model); });
  };
  const Rows y = host_finish_layer(x, attend_by_head(queries, model, attend), in.layer, model);
  Expected expected{.size = tokens * model.width};
  for (size_t row = 0; row < y.size(); ++row) expect_row(expected, sampled[row], y[row]);
  return {expected};
}

}  // namespace braze::bench
