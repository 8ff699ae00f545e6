#include "ir/opencl_source.h"

#include <array>

#include "absl/container/btree_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"

namespace braze::ir {
namespace {

struct Token {
  std::string_view text;  // within the source
  int depth;              // of the brackets around it, of any kind
};

// Words and single signs. Comments, quotes and directives are left out.
struct Tokens {
  explicit Tokens(std::string_view source) {
    int depth = 0;
    bool in_directive = false;
    std::string_view previous;
    for (std::string_view rest = source; !rest.empty();) {
      const std::string_view text = rest.substr(0, length_of_first(rest));
      rest.remove_prefix(text.size());
      const char first = text[0];
      in_directive = first == '#' || (in_directive && first != '\n');
      if (absl::ascii_isspace(first) || (text.size() > 1 && !is_in_word(first))) continue;
      if (in_directive) {
        if (std::exchange(previous, text) == "define") macros.emplace(text);
        continue;
      }
      if (first == ')' || first == ']' || first == '}') --depth;
      list.push_back({text, depth});
      if (first == '(' || first == '[' || first == '{') ++depth;
    }
  }

  static bool is_in_word(char c) { return absl::ascii_isalnum(c) || c == '_'; }

  static size_t length_of_first(std::string_view text) {
    if (text.starts_with("//")) return text.find('\n');
    if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size()) + 2;
    if (text.starts_with("\\\r\n")) return 3;
    if (text.starts_with("\\\n")) return 2;
    size_t length = 1;
    if (text[0] == '"' || text[0] == '\'') {
      while (length < text.size() && text[length] != text[0] && text[length] != '\n')
        length += text[length] == '\\' ? 2 : 1;
      return length + 1;
    }
    while (is_in_word(text[0]) && length < text.size() && is_in_word(text[length])) ++length;
    return length;
  }

  [[nodiscard]] bool is(size_t i, std::string_view text) const {
    return i < list.size() && list[i].text == text;
  }

  std::vector<Token> list;
  absl::btree_set<std::string> macros;
};

// A name is declared where it follows a type at file scope, or stands among an enum's members.
absl::btree_set<std::string> declared_names(const Tokens& tokens) {
  absl::btree_set<std::string> names;
  bool in_value = false;
  bool in_enum = false;
  for (size_t i = 1; i + 1 < tokens.list.size(); ++i) {
    const auto [text, depth] = tokens.list[i];
    if (depth == 0 && (text == "=" || text == "," || text == ";")) in_value = text == "=";
    if (depth == 0 && text == "{") in_enum = tokens.is(i - 1, "enum") || tokens.is(i - 2, "enum");
    const bool is_member =
        in_enum && depth == 1 && (tokens.is(i - 1, "{") || tokens.is(i - 1, ","));
    in_enum = in_enum && !(depth == 0 && text == "}");
    const bool ends_declarator =
        depth == 0 && !in_value && tokens.list[i + 1].text.find_first_of("([{=,;") == 0;
    if ((is_member || ends_declarator) && is_identifier(text) && !text.starts_with("__") &&
        text != "struct" && text != "union" && text != "enum" &&
        !tokens.macros.contains(std::string(text)))
      names.emplace(text);
  }
  return names;
}

}  // namespace

const char* opencl_type(DType dtype) {
  constexpr std::array<const char*, kDTypeCount> kTypes = {
      "uchar", "char", "short",  "int",   "long",   "uchar", "ushort", "uint",
      "ulong", "half", "ushort", "float", "double", "uchar", "uchar"};
  return kTypes[static_cast<size_t>(dtype)];
}

std::string with_private_names(std::string_view source, const std::string& prefix) {
  const Tokens tokens(source);
  std::string before;
  std::string after;
  for (const std::string& name : declared_names(tokens)) {
    // A driver's header may have a macro of that name, which later code needs.
    absl::StrAppend(&before, "#pragma push_macro(\"", name, "\")\n#undef ", name, "\n#define ",
                    name, " ", prefix, name, "\n");
    absl::StrAppend(&after, "#undef ", name, "\n#pragma pop_macro(\"", name, "\")\n");
  }
  for (const std::string& macro : tokens.macros) {
    before.insert(0, absl::StrCat("#pragma push_macro(\"", macro, "\")\n"));
    absl::StrAppend(&after, "#undef ", macro, "\n#pragma pop_macro(\"", macro, "\")\n");
  }
  return absl::StrCat(before, std::string(source), after, "#pragma OPENCL FP_CONTRACT OFF\n");
}

absl::StatusOr<std::string> with_parameters(std::string_view source, std::string_view name,
                                            std::string_view new_name, std::string_view parameters,
                                            const std::vector<std::string>& values) {
  const Tokens tokens(source);
  const auto place = [&](size_t i) { return tokens.list[i].text.data() - source.data(); };
  for (size_t i = 0; i < tokens.list.size(); ++i) {
    if (tokens.list[i].depth != 0 || !tokens.is(i, name) || !tokens.is(i + 1, "(")) continue;
    std::vector<size_t> ends;  // of the parameters
    size_t last = i + 2;
    for (; last < tokens.list.size() && tokens.list[last].depth > 0; ++last) {
      if (tokens.list[last].depth == 1 && tokens.is(last, ",")) ends.push_back(last);
    }
    if (!tokens.is(last + 1, "{")) continue;
    if (last > i + 2) ends.push_back(last);
    if (ends.size() != values.size()) {
      return absl::InvalidArgumentError(absl::StrCat("the kernel has ", ends.size(),
                                                     " parameters, but is given ", values.size()));
    }
    std::string text(source.substr(0, place(i)));
    text.append(new_name).append("(").append(parameters).append(") {");
    size_t previous = i + 1;
    const auto copy_up_to = [&](size_t end) {
      text += source.substr(place(previous) + 1, place(end) - place(previous) - 1);
      previous = end;
    };
    for (size_t number = 0; number < ends.size(); ++number) {
      copy_up_to(ends[number]);
      absl::StrAppend(&text, " = ", values[number], ";");
    }
    copy_up_to(last + 1);
    return text.append(source.substr(place(previous) + 1));
  }
  return absl::InvalidArgumentError("the source defines no kernel of that name");
}

}  // namespace braze::ir
