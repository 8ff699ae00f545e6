// The page of `braze inspect --html`, in a headless browser.
#include <gmock/gmock.h>

#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// Acts as a user would, through events at points of the window.
constexpr const char* kActions = R"js(
const failures = [];
const expect = (claim, holds) => holds || failures.push(claim);
const all = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
const side = () => document.querySelector("aside").innerText;
const place = (id) => document.getElementById(id).getBoundingClientRect();
const middle = (id) => [place(id).x + place(id).width / 2, place(id).y + place(id).height / 2];
function send(Kind, type, [clientX, clientY], more) {
  const options = {bubbles: true, cancelable: true, clientX, clientY, ...more};
  document.elementFromPoint(clientX, clientY).dispatchEvent(new Kind(type, options));
}
function pull(from, to) {
  send(PointerEvent, "pointerdown", from);
  send(PointerEvent, "pointermove", to);
  send(PointerEvent, "pointerup", to);
}
function click(id) {
  const at = middle(id);
  pull(at, at);
  send(MouseEvent, "click", at);
}
function type(text) {
  const field = document.getElementById("search");
  field.value = text;
  field.dispatchEvent(new Event("input"));
  field.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
}
)js";

class Page : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!shell_.has("dot") || !shell_.has("chromium"))
      GTEST_SKIP() << "needs Graphviz and Chromium";
  }

  // Runs `script` in page.html, and gives the claims that failed.
  std::string failures_of(const std::string& script) {
    shell_.write(
        "acted.html",
        absl::StrCat(contents_of(shell_.path("page.html")), "<script>{", kActions, "try {", script,
                     "} catch (error) { failures.push(error); }",
                     "document.documentElement.textContent = `[[${failures}]]`; }</script>"));
    // With no host name resolving, neither the page nor the browser can use a network.
    const std::string dom = shell_.output_of(
        "HOME=$PWD chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
        "--host-resolver-rules='MAP * ~NOTFOUND' --window-size=1300,900 --dump-dom "
        "\"file://$PWD/acted.html\"");
    const size_t start = dom.find("[[");
    return start == std::string::npos ? dom : dom.substr(start + 2, dom.rfind("]]") - start - 2);
  }

  Shell shell_;
};

TEST_F(Page, ATransformerFoldsAndCanBeExplored) {
  shell_.output_of("transformer_example t && braze inspect t --target sm_90 --html page.html");
  EXPECT_EQ(failures_of(R"js(
    expect("one layer is drawn", all(".step").length < 12);
    expect("in a frame", all(".fold")[0].textContent.includes("12 times"));
    expect("the summary comes first", side().includes("Plan for sm_90"));
    expect("and adds up the layers", /12 values of 3.0 MiB in all, because/.test(side()));

    click("folded-1");
    for (const text of ["Step 1: kernel", "is stored", "transformer.cc:", "__global__"]) {
      expect(`a click shows ${text}`, side().includes(text));
    }
    const [x, y] = middle("folded-2");
    pull([x, y], [x + 40, y + 30]);
    expect("a drag pans", Math.hypot(middle("folded-2")[0] - x - 40, middle("folded-2")[1] - y - 30) < 1);
    expect("and chooses nothing", side().includes("Step 1: kernel"));
    const width = place("folded-2").width;
    send(WheelEvent, "wheel", [x + 40, y + 30], {deltaY: -200});
    expect("the wheel zooms", place("folded-2").width > 1.2 * width);
    expect("about the pointer", Math.abs(middle("folded-2")[0] - x - 40) < 2);

    type("KEYS tensor");
    expect("a search marks its steps", all(".match").length === 1);
    expect("and goes to one", side().includes("kernel matrix_fused_attention"));
    click("unfold");
    expect("all layers unfold", all(".step").length > 80 && all(".match").length === 12);
    type("no such thing");
    expect("or finds none", all(".match").length === 0);
    click("fit");
    expect("all fits", all(".step").every((box) => place(box.id).bottom < innerHeight));
    expect("nothing is loaded", performance.getEntriesByType("resource").length === 0);
  )js"),
            "");
}

TEST_F(Page, NamesAndSourceLinesStayText) {
  const std::string name = R"(<b>a&lt;"\N{{script}}é.cc)";
  shell_.write(name, "auto y = exp(x);  // </pre><i>vector<int> &amp;</i>\n");
  shell_.write("notes.txt", "private\n");
  shell_.write("<u>.ir", R"(%x = f32[4] parameter {0, 16, 0}
                            %y = f32[4] exp %x  # "<b>a&lt;\"\\N{{script}}é.cc":1
                            %z = f32[4] sin %y  # "notes.txt":1 in "<i>&lt;\":2\n"
                            %w = f32[4] cos %z  # "two\nlines\377":1
                            return %w)");
  const std::string inspect = "braze inspect '<u>.ir' --target sm_90 ";
  shell_.output_of(inspect + "--html page.html");
  EXPECT_EQ(failures_of(R"js(
    const name = '<b>a&lt;"\\N{{script}}';
    click("folded-1");
    expect("no element is made", document.querySelector("b, i, u") === null);
    expect("the title", document.title === "<u>.ir");
    expect("the box", all(".step")[0].textContent.includes(name + "é.cc"));
    expect("the panel", side().includes(name + "é.cc:1"));
    const scope = 'in <i>&lt;":2\\x0a';
    expect("the scope", all(".step")[0].textContent.includes(scope) && side().includes(scope));
    expect("the source", side().includes("// </pre><i>vector<int> &amp;</i>"));
    expect("only C++ files are quoted", !side().includes("private"));
  )js"),
            "");
  EXPECT_THAT(shell_.output_of(inspect + "--show dot | dot -Tsvg"),
              HasSubstr(R"(&lt;b&gt;a&amp;lt;&quot;\N{{script}}é.cc:1)"));
  EXPECT_THAT(shell_.output_of(inspect + "--show json"),
              AllOf(HasSubstr(R"("<b>a&lt;\"\\N{{script}}é.cc")"), HasSubstr(R"("two\nlines)")));
  EXPECT_THAT(shell_.output_of(inspect + "--show cuda"), Not(HasSubstr("<b>")));
}

}  // namespace
}  // namespace braze::test
