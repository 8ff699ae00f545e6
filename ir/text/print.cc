// Writes the grammar that syntax.h shows.

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/text/syntax.h"
#include "support/utf8.h"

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

void append_body(std::string& text, const BodySyntax& body, const char* indent) {
  if (!body.scalars.empty()) {
    const auto append_bits = [](std::string* out, Bits bits) { *out += bits_text(bits); };
    absl::StrAppend(&text, indent, "scalars ", absl::StrJoin(body.scalars, ", ", append_bits),
                    "\n");
  }
  for (const Guard& guard : body.guards) {
    absl::StrAppend(&text, "guard $", guard.slot);
    if (guard.mask != Guard().mask) absl::StrAppend(&text, " & ", bits_text(guard.mask));
    text += guard.equal ? " == " : " != ";
    if (guard.other_slot >= 0)
      absl::StrAppend(&text, "$", guard.other_slot, guard.bits != 0 ? " + " : "");
    absl::StrAppend(&text, guard.other_slot < 0 || guard.bits != 0 ? bits_text(guard.bits) : "",
                    "\n");
  }
  for (NodeId id = 0; id < std::ssize(body.nodes); ++id) {
    absl::StrAppend(&text, indent, to_string(body.nodes[id], id), "\n");
  }
  absl::StrAppend(&text, indent, "return", names(body.outputs), "\n");
}

}  // namespace

std::string to_string(const NodeSyntax& node, NodeId id) {
  std::string text =
      absl::StrCat("%", id, " = ", to_string(node.types), " ", node.op, names(node.operands));
  if (node.op == name(Op::kConstant) && node.attributes.size() == 1) {
    absl::StrAppend(&text, " {", bits_text(node.attributes.front()), "}");
  } else if (!node.attributes.empty()) {
    absl::StrAppend(&text, " {", absl::StrJoin(node.attributes, ", "), "}");
  }
  if (!node.comment.empty()) {
    absl::StrAppend(&text, "  #", support::valid_utf8(node.comment, support::Escapes::kOctal));
  }
  return text;
}

std::string to_string(const GraphSyntax& syntax) {
  std::string text;
  for (size_t i = 0; i < syntax.sources.size(); ++i) {
    absl::StrAppend(&text, "source ", i, " ", syntax.sources[i]->name, " \"",
                    absl::CEscape(syntax.sources[i]->text), "\"\n");
  }
  for (size_t i = 0; i < syntax.functions.size(); ++i) {
    absl::StrAppend(&text, "function ", i, " ", syntax.functions[i].name, " {\n");
    append_body(text, syntax.functions[i], "  ");
    text += "}\n";
  }
  append_body(text, syntax.main, "");
  return text;
}

}  // namespace braze::ir
