#include "ir/graph_text.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/custom.h"
#include "ir/verify.h"
#include "support/status.h"

namespace braze::ir {
namespace {

// Small patterns are offsets and counts, which read best in decimal.
std::string bits_text(Bits bits) {
  constexpr Bits kLargestDecimal = 9999;
  return bits <= kLargestDecimal ? absl::StrCat(bits) : absl::StrCat("0x", absl::Hex(bits));
}

std::string names(absl::Span<const NodeId> ids) {
  return absl::StrJoin(ids, ",",
                       [](std::string* out, NodeId id) { absl::StrAppend(out, " %", id); });
}

// The tokens of one line. A token is a word of letters, digits and underscores, or one other
// character.
class Tokens {
 public:
  explicit Tokens(std::string_view line) : rest_(line) { advance(); }

  [[nodiscard]] bool at_end() const { return next_.empty(); }
  [[nodiscard]] std::string_view peek() const { return next_; }

  std::string_view advance() {
    while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
    if (rest_.starts_with('#')) rest_ = {};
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
};

absl::Status at_line(int line, const absl::Status& status) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", status.message()));
}

bool names_source(const Node& node) { return is_custom(node.op) && !node.attributes.empty(); }

class Parser {
 public:
  absl::StatusOr<Graph> parse(std::string_view text) && {
    for (size_t start = 0; start < text.size() || line_ == 0;) {
      const size_t end = std::min(text.find('\n', start), text.size());
      ++line_;
      Tokens tokens(text.substr(start, end - start));
      absl::Status status = statement(tokens);
      if (status.ok() && !tokens.at_end()) status = tokens.unexpected("the end of the line");
      if (!status.ok()) return at_line(line_, status);
      start = end + 1;
    }
    if (!returned_) return at_line(line_, absl::InvalidArgumentError("there is no return"));
    if (const absl::Status status = verify(graph_); !status.ok()) return locate(status);
    return std::move(graph_);
  }

 private:
  absl::Status statement(Tokens& tokens) {
    if (tokens.at_end()) return absl::OkStatus();
    if (returned_) return tokens.unexpected("nothing after the return");
    if (tokens.accept("scalars")) return tokens.numbers("", graph_.scalars);
    if (tokens.accept("guard")) return guard(tokens);
    if (tokens.accept("source")) return source(tokens);
    if (tokens.accept("return")) {
      returned_ = true;
      return values(tokens, graph_.outputs);
    }
    if (tokens.peek() != "%") return tokens.unexpected("a value, scalars, guard or return");
    return definition(tokens);
  }

  absl::StatusOr<int> slot(Tokens& tokens) const {
    BRAZE_RETURN_IF_ERROR(tokens.expect("$"));
    BRAZE_ASSIGN_OR_RETURN(const Bits number, tokens.number());
    if (number < graph_.scalars.size()) return static_cast<int>(number);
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
    } else {
      BRAZE_ASSIGN_OR_RETURN(guard.bits, tokens.number());
    }
    graph_.guards.push_back(guard);
    return absl::OkStatus();
  }

  absl::Status source(Tokens& tokens) {
    BRAZE_RETURN_IF_ERROR(tokens.expect(std::to_string(sources_.size())));
    if (!is_identifier(tokens.peek())) return tokens.unexpected("a name");
    const std::string name(tokens.advance());
    BRAZE_ASSIGN_OR_RETURN(std::string text, tokens.text());
    sources_.push_back(intern({name, std::move(text)}));
    return absl::OkStatus();
  }

  // Appends the nodes of "%a, %b", which may be none.
  template <class List>
  absl::Status values(Tokens& tokens, List& list) const {
    if (tokens.peek() != "%") return absl::OkStatus();
    do {
      BRAZE_ASSIGN_OR_RETURN(const std::string_view name, tokens.value_name());
      const auto found = ids_.find(name);
      if (found == ids_.end()) {
        return absl::InvalidArgumentError(absl::StrCat(Tokens::quoted(name), " is not defined"));
      }
      list.push_back(found->second);
    } while (tokens.accept(","));
    return absl::OkStatus();
  }

  absl::Status definition(Tokens& tokens) {
    BRAZE_ASSIGN_OR_RETURN(const std::string_view name, tokens.value_name());
    BRAZE_RETURN_IF_ERROR(tokens.expect("="));
    const std::optional<DType> dtype = parse_dtype(tokens.peek());
    if (!dtype) return tokens.unexpected("a dtype");
    tokens.advance();
    Node node{.type = {*dtype}};
    BRAZE_RETURN_IF_ERROR(tokens.expect("["));
    BRAZE_RETURN_IF_ERROR(tokens.numbers("]", node.type.shape));
    const std::optional<Op> op = parse_op(tokens.peek());
    if (!op) return tokens.unexpected("an operation");
    tokens.advance();
    node.op = *op;
    BRAZE_RETURN_IF_ERROR(values(tokens, node.operands));
    if (tokens.accept("{")) BRAZE_RETURN_IF_ERROR(tokens.numbers("}", node.attributes));
    if (names_source(node)) {
      int64_t& source = node.attributes[0];
      source = source >= 0 && source < std::ssize(sources_) ? sources_[source] : -1;
    }
    if (!ids_.try_emplace(name, graph_.add(std::move(node))).second) {
      return absl::InvalidArgumentError(absl::StrCat(Tokens::quoted(name), " is defined twice"));
    }
    node_lines_.push_back(line_);
    return absl::OkStatus();
  }

  // Outputs and guards are checked as they are read, so the verifier can only name a node: "%N: ".
  [[nodiscard]] absl::Status locate(const absl::Status& status) const {
    const std::string message(status.message());
    NodeId id = 0;
    std::from_chars(message.data() + 1, message.data() + message.size(), id);
    return at_line(node_lines_[id],
                   absl::InvalidArgumentError(message.substr(message.find(' ') + 1)));
  }

  Graph graph_;
  absl::flat_hash_map<std::string_view, NodeId> ids_;
  std::vector<int> node_lines_;
  std::vector<int64_t> sources_;  // what each number in the text is in this process
  int line_ = 0;
  bool returned_ = false;
};

std::string node_text(const Node& node, NodeId id) {
  std::string text = absl::StrCat("%", id, " = ", to_string(node.type), " ",
                                  std::string(name(node.op)), names(node.operands));
  if (node.op == Op::kConstant && node.attributes.size() == 1) {
    absl::StrAppend(&text, " {", bits_text(node.attributes[0]), "}");
  } else if (!node.attributes.empty()) {
    absl::StrAppend(&text, " {", absl::StrJoin(node.attributes, ", "), "}");
  }
  return text;
}

}  // namespace

std::string to_string(const Graph& graph, NodeId id) { return node_text(graph[id], id); }

std::string to_string(const Graph& graph) {
  std::string text;
  if (!graph.scalars.empty()) {
    const auto append_bits = [](std::string* out, Bits bits) { *out += bits_text(bits); };
    absl::StrAppend(&text, "scalars ", absl::StrJoin(graph.scalars, ", ", append_bits), "\n");
  }
  for (const Guard& guard : graph.guards) {
    absl::StrAppend(&text, "guard $", guard.slot);
    if (guard.mask != Guard().mask) absl::StrAppend(&text, " & ", bits_text(guard.mask));
    absl::StrAppend(
        &text, guard.equal ? " == " : " != ",
        guard.other_slot < 0 ? bits_text(guard.bits) : absl::StrCat("$", guard.other_slot), "\n");
  }
  absl::flat_hash_map<int64_t, int64_t> source_numbers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    if (names_source(node) && is_custom_source(node.attributes[0])) {
      const CustomSource& source = custom_source(node.attributes[0]);
      const auto [entry, is_new] =
          source_numbers.try_emplace(node.attributes[0], std::ssize(source_numbers));
      node.attributes[0] = entry->second;
      if (is_new) {
        absl::StrAppend(&text, "source ", entry->second, " ", source.name, " \"",
                        absl::CEscape(source.text), "\"\n");
      }
    }
    absl::StrAppend(&text, node_text(node, id), "\n");
  }
  absl::StrAppend(&text, "return", names(graph.outputs), "\n");
  return text;
}

absl::StatusOr<Graph> parse_graph(std::string_view text) {
  if (text.size() > kMaxGraphTextBytes) {
    return at_line(1, absl::InvalidArgumentError("the text is longer than 64 MiB"));
  }
  return Parser().parse(text);
}

}  // namespace braze::ir
