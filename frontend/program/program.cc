#include "braze/program.h"

#include "frontend/program/program_file.h"
#include "frontend/program/replay.h"
#include "frontend/trace/node.h"

namespace braze {

using namespace frontend;

struct Program::Contents : Replayer {
  using Replayer::Replayer;
};

Program frontend::make_program(Recording recording) {
  Program program;
  auto& contents = Access::contents(program);
  contents = std::make_shared<std::remove_reference_t<decltype(*contents)>>(std::move(recording));
  return program;
}

Replayer& frontend::replayer_of(const Program& program) {
  const auto& contents = Access::contents(program);
  if (contents == nullptr) fail("the program is empty: it was default-constructed or moved from");
  return *contents;
}

Program compile(const std::function<Tensors(const Tensors&)>& f, const Tensors& examples,
                Location location) {
  const Call call("compile", location);
  if (!f) fail("the function is empty");
  const auto users_code = [&f](const Tensors& inputs) {
    return Call::outside([&] { return f(inputs); });
  };
  Program program = make_program(record_function(users_code, examples));
  replayer_of(program).prepare();
  return program;
}

Tensors Program::operator()(Tensors&& inputs, Location location) const {
  const Call call("replay", location);
  Tensors outputs = replayer_of(*this).run(inputs, Replayer::Inputs::kDonated);
  inputs.clear();
  return outputs;
}

Tensors Program::operator()(const Tensors& inputs, Location location) const {
  const Call call("replay", location);
  return replayer_of(*this).run(inputs, Replayer::Inputs::kKept);
}

Tensors Program::replay(Tensors& inputs, Tensor* const* homes, Location location) const {
  const Call call("replay", location);
  try {
    return replayer_of(*this).run(inputs, Replayer::Inputs::kDonated);
  } catch (const Error&) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (homes[i] != nullptr) *homes[i] = std::move(inputs[i]);
    }
    throw;
  }
}

std::vector<std::byte> Program::serialize(Location location) const {
  const Call call("serialize", location);
  std::vector<std::byte> bytes;
  write_recording(recording_of(*this), [&](const void* data, int64_t count) {
    const auto* first = static_cast<const std::byte*>(data);
    bytes.insert(bytes.end(), first, first + count);
  });
  return bytes;
}

Program Program::deserialize(std::span<const std::byte> bytes, Location location) {
  const Call call("deserialize", location);
  Source source = Source::memory("the bytes", {bytes.data(), bytes.size()});
  return make_program(read_recording(source));
}

void Program::save(const std::filesystem::path& path, Location location) const {
  const Call call("save", location);
  const Recording& recording = recording_of(*this);
  write_file(path, [&](Sink sink) { write_recording(recording, sink); });
}

Program Program::load(const std::filesystem::path& path, Location location) {
  const Call call("load", location);
  Source source = Source::file(path);
  return make_program(read_recording(source));
}

}  // namespace braze
