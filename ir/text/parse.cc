// Reads the grammar that syntax.h shows.

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "ir/text/syntax.h"
#include "support/status.h"

namespace braze::ir {
namespace {

// The tokens of one line. A token is a word of letters, digits and underscores, or one other
// character.
class Tokens {
 public:
  explicit Tokens(std::string_view line) : rest_(line) { advance(); }

  [[nodiscard]] bool at_end() const { return next_.empty(); }
  [[nodiscard]] std::string_view peek() const { return next_; }

  [[nodiscard]] std::string_view comment() const { return comment_; }  // once at the end

  std::string_view advance() {
    while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
    if (rest_.starts_with('#')) comment_ = std::exchange(rest_, {}).substr(1);
    const size_t word = std::ranges::find_if_not(rest_, is_word_character) - rest_.begin();
    const std::string_view token = rest_.substr(0, std::max<size_t>(word, 1));
    rest_.remove_prefix(token.size());
    return std::exchange(next_, token);
  }

  bool accept(std::string_view token) {
    if (next_ != token) return false;
    advance();
    return true;
  }

  absl::Status expect(std::string_view token) {
    return accept(token) ? absl::OkStatus()
                         : unexpected(absl::StrCat("'", std::string(token), "'"));
  }

  // "%name", without the sign.
  absl::StatusOr<std::string_view> value_name() {
    BRAZE_RETURN_IF_ERROR(expect("%"));
    if (at_end() || !is_word_character(next_.front())) return unexpected("a name");
    return advance();
  }

  // Decimal or hexadecimal, and wrapped to 64 bits if it is negative.
  absl::StatusOr<Bits> number() {
    const bool negative = accept("-");
    const bool hexadecimal = next_.starts_with("0x");
    const char* end = next_.data() + next_.size();
    Bits value = 0;
    const auto [stop, error] =
        std::from_chars(next_.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
    if (error != std::errc() || stop != end) return unexpected("a number of at most 64 bits");
    advance();
    return negative ? -value : value;
  }

  // Text between quotes, with C's escapes.
  absl::StatusOr<std::string> text() {
    if (next_ != "\"") return unexpected("text in quotes");
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    std::string result;
    if (end >= rest_.size() || !absl::CUnescape(std::string(rest_.substr(0, end)), &result)) {
      return absl::InvalidArgumentError("the text has no closing quote, or has a bad escape");
    }
    rest_.remove_prefix(end + 1);
    advance();
    return result;
  }

  // Appends the numbers, with commas between, up to the token `close`.
  template <class List>
  absl::Status numbers(std::string_view close, List& list) {
    if (accept(close)) return absl::OkStatus();
    do {
      BRAZE_ASSIGN_OR_RETURN(const Bits value, number());
      list.push_back(static_cast<typename List::value_type>(value));
    } while (accept(","));
    return close.empty() ? absl::OkStatus() : expect(close);
  }

  [[nodiscard]] absl::Status unexpected(const std::string& wanted) const {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", wanted, ", found ", at_end() ? "the end of the line" : quoted(next_)));
  }

  static std::string quoted(std::string_view token) {
    constexpr size_t kLongestShown = 40;
    return absl::StrCat("'", absl::CHexEscape(std::string(token.substr(0, kLongestShown))), "'");
  }

 private:
  static bool is_word_character(char c) { return absl::ascii_isalnum(c) || c == '_'; }

  std::string_view rest_;
  std::string_view next_;
  std::string_view comment_;
};

class Parser {
 public:
  absl::StatusOr<GraphSyntax> parse(std::string_view text) && {
    for (size_t start = 0; start < text.size() || line_ == 0;) {
      const size_t end = std::min(text.find('\n', start), text.size());
      ++line_;
      Tokens tokens(text.substr(start, end - start));
      absl::Status status = statement(tokens);
      if (status.ok() && !tokens.at_end()) status = tokens.unexpected("the end of the line");
      if (!status.ok()) return error_at_line(line_, status.message());
      start = end + 1;
    }
    if (in_function() || !returned_) return error_at_line(line_, "there is no return");
    return std::move(syntax_);
  }

 private:
  using Names = absl::flat_hash_map<std::string_view, NodeId>;

  [[nodiscard]] bool in_function() const { return body_ != &syntax_.main; }

  absl::Status statement(Tokens& tokens) {
    if (tokens.at_end()) return absl::OkStatus();
    if (returned_ && !in_function()) return tokens.unexpected("nothing after the return");
    if (std::exchange(returned_, false)) {
      body_ = &syntax_.main;
      ids_ = &main_ids_;
      return tokens.expect("}");
    }
    if (tokens.accept("scalars")) return tokens.numbers("", body_->scalars);
    if (tokens.accept("return")) {
      returned_ = true;
      return values(tokens, body_->outputs);
    }
    if (tokens.peek() == "%") return definition(tokens);
    if (in_function()) return tokens.unexpected("a value, scalars or return");
    if (tokens.accept("guard")) return guard(tokens);
    if (tokens.accept("source")) return source(tokens);
    if (tokens.accept("function")) return function(tokens);
    return tokens.unexpected("a value, scalars, guard or return");
  }

  absl::StatusOr<int> slot(Tokens& tokens) const {
    BRAZE_RETURN_IF_ERROR(tokens.expect("$"));
    BRAZE_ASSIGN_OR_RETURN(const Bits number, tokens.number());
    if (number < body_->scalars.size()) return static_cast<int>(number);
    return absl::InvalidArgumentError(absl::StrCat("there is no slot $", number));
  }

  absl::Status guard(Tokens& tokens) {
    Guard guard;
    BRAZE_ASSIGN_OR_RETURN(guard.slot, slot(tokens));
    if (tokens.accept("&")) {
      BRAZE_ASSIGN_OR_RETURN(guard.mask, tokens.number());
    }
    guard.equal = !tokens.accept("!");
    if (guard.equal) BRAZE_RETURN_IF_ERROR(tokens.expect("="));
    BRAZE_RETURN_IF_ERROR(tokens.expect("="));
    if (tokens.peek() == "$") {
      BRAZE_ASSIGN_OR_RETURN(guard.other_slot, slot(tokens));
    }
    if (guard.other_slot < 0 || tokens.accept("+")) {
      BRAZE_ASSIGN_OR_RETURN(guard.bits, tokens.number());
    }
    body_->guards.push_back(guard);
    return absl::OkStatus();
  }

  // The number that comes next in a table, and then a name.
  static absl::StatusOr<std::string> entry_name(Tokens& tokens, size_t number) {
    BRAZE_RETURN_IF_ERROR(tokens.expect(std::to_string(number)));
    if (!is_identifier(tokens.peek())) return tokens.unexpected("a name");
    return std::string(tokens.advance());
  }

  absl::Status source(Tokens& tokens) {
    BRAZE_ASSIGN_OR_RETURN(std::string name, entry_name(tokens, syntax_.sources.size()));
    BRAZE_ASSIGN_OR_RETURN(std::string text, tokens.text());
    syntax_.sources.push_back(make_source(std::move(name), std::move(text)));
    return absl::OkStatus();
  }

  absl::Status function(Tokens& tokens) {
    BRAZE_ASSIGN_OR_RETURN(std::string name, entry_name(tokens, syntax_.functions.size()));
    body_ = &syntax_.functions.emplace_back(BodySyntax{.name = std::move(name)});
    function_ids_.clear();
    ids_ = &function_ids_;
    return tokens.expect("{");
  }

  // Appends the nodes of "%a, %b", which may be none.
  template <class List>
  absl::Status values(Tokens& tokens, List& list) const {
    if (tokens.peek() != "%") return absl::OkStatus();
    do {
      BRAZE_ASSIGN_OR_RETURN(const std::string_view name, tokens.value_name());
      const auto found = ids_->find(name);
      if (found == ids_->end()) {
        return absl::InvalidArgumentError(absl::StrCat(Tokens::quoted(name), " is not defined"));
      }
      list.push_back(found->second);
    } while (tokens.accept(","));
    return absl::OkStatus();
  }

  // "f32[4]", or "(f32[4], i64[])" for several results.
  static absl::Status types(Tokens& tokens, std::vector<Type>& list) {
    const bool several = tokens.accept("(");
    do {
      const std::optional<DType> dtype = parse_dtype(tokens.peek());
      if (!dtype) return tokens.unexpected("a dtype");
      tokens.advance();
      BRAZE_RETURN_IF_ERROR(tokens.expect("["));
      BRAZE_RETURN_IF_ERROR(tokens.numbers("]", list.emplace_back(Type{*dtype}).shape));
    } while (several && tokens.accept(","));
    return several ? tokens.expect(")") : absl::OkStatus();
  }

  absl::Status definition(Tokens& tokens) {
    BRAZE_ASSIGN_OR_RETURN(const std::string_view name, tokens.value_name());
    BRAZE_RETURN_IF_ERROR(tokens.expect("="));
    NodeSyntax node{.line = line_};
    BRAZE_RETURN_IF_ERROR(types(tokens, node.types));
    if (!is_identifier(tokens.peek())) return tokens.unexpected("an operation");
    node.op = tokens.advance();
    BRAZE_RETURN_IF_ERROR(values(tokens, node.operands));
    if (tokens.accept("{")) BRAZE_RETURN_IF_ERROR(tokens.numbers("}", node.attributes));
    node.comment = tokens.comment();
    if (!ids_->try_emplace(name, static_cast<NodeId>(body_->nodes.size())).second) {
      return absl::InvalidArgumentError(absl::StrCat(Tokens::quoted(name), " is defined twice"));
    }
    body_->nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  GraphSyntax syntax_;
  Names main_ids_;
  Names function_ids_;
  BodySyntax* body_ = &syntax_.main;
  Names* ids_ = &main_ids_;
  int line_ = 0;
  bool returned_ = false;
};

}  // namespace

absl::Status error_at_line(int line, absl::string_view message) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", message));
}

absl::StatusOr<GraphSyntax> parse_syntax(std::string_view text) {
  if (text.size() > kMaxGraphTextBytes) return error_at_line(1, "the text is longer than 64 MiB");
  return Parser().parse(text);
}

}  // namespace braze::ir
