#include "frontend/files/formats.h"

#include "frontend/files/npy.h"

namespace braze::frontend {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

bool opens_json_object(std::string_view text) {
  const size_t first = text.find_first_not_of(kJsonSpace);
  return first != std::string_view::npos && text[first] == '{';
}

// The low half of the header's length may look like any magic, so this test comes first.
bool starts_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         opens_json_object(start.substr(8));
}

bool starts_pickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

[[noreturn]] void refuse_pytorch(const Source& source) {
  source.refuse(
      "this is a PyTorch file (.pt, .pth or .bin), which holds a pickle that Braze does not run; "
      "use the model's .safetensors files, or convert it in Python with "
      "safetensors.torch.save_file(torch.load(path, weights_only=True), \"model.safetensors\")");
}

void refuse_pickle(const Source& source) {
  // torch.save's older format starts with this number, pickled.
  constexpr std::string_view kTorchMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (source.start().find(kTorchMagic) != std::string_view::npos) refuse_pytorch(source);
  source.refuse(
      "this is a Python pickle, which Braze does not run; load it in Python, and save its arrays "
      "with numpy.savez, or PyTorch's tensors with safetensors.torch.save_file");
}

}  // namespace

Format identify(const Source& source) {
  std::string_view start = source.start();
  if (starts_safetensors(start)) return Format::kSafetensors;
  if (start.starts_with(kNpyMagic)) return Format::kNpy;
  if (start.starts_with(kZipMagic)) {
    if (!source.path().empty() && is_pytorch_archive(source.path())) refuse_pytorch(source);
    return Format::kZip;
  }
  if (starts_pickle(start)) refuse_pickle(source);
  if (start.starts_with("GGUF")) {
    source.refuse(
        "this is a GGUF file, llama.cpp's format, which Braze does not read; use the model's "
        ".safetensors files, or dequantize its tensors with Python's gguf package and save them "
        "with numpy.savez");
  }
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) {
    source.refuse("this is text in UTF-16 or UTF-32; save it as UTF-8");
  }
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  if (start.starts_with("version https://git-lfs.github.com/spec/") ||
      start.starts_with("version https://hawser.github.com/spec/")) {
    source.refuse(
        "this is a Git LFS pointer, not the file that it stands for; run `git lfs install` and "
        "`git lfs pull` in its repository, or download the file itself");
  }
  // A damaged .safetensors file may start with a brace too, but its length has zero bytes.
  const bool is_text = start.find('\0') == std::string_view::npos;
  return is_text && opens_json_object(start) ? Format::kJson : Format::kUnknown;
}

}  // namespace braze::frontend
