import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.command import command, refusal, result
from test.support.graphs import turned
from test.support.saved_models import save_function, spec, tf
from tfbridge.ir.types import F32
from tfbridge.passes.optimizations.pipeline import pipeline
from tfbridge.runtime import bundle as bundles
from tfbridge.translate import Port, Ref, Subgraph, TFNode


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], {}
        self.source = Path(path).read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.tags and data.strip():
            self.texts.setdefault(self.tags[-1], []).append(data.strip())

    @property
    def edges(self):
        return {tuple(map(int, re.findall(r"\d+", title))) for title in self.texts["title"] if "->" in title}


def test_a_fallback_has_its_reason_and_its_bytes(split_model):
    explanation = result("explain", split_model)
    assert (explanation["compute_ops"], explanation["offloaded"]) == (3, 2 / 3)
    assert [[kernel["kind"] for kernel in c["kernels"]] for c in explanation["clusters"]] == [["product"]] * 2
    (fallback,) = explanation["fallbacks"]
    assert (fallback["op"], fallback["bytes_crossing"]) == ("BesselJ0", 2 * 4 * 4 * 4)
    text = command("explain", split_model).out
    assert re.search(r"BesselJ0 +bessel +128 B +tfbridge has no translator for BesselJ0", text)
    assert text.endswith("2 of 3 compute ops (66%) offloaded, in 2 clusters with 2 kernels.\n")
    assert "BesselJ0" in command("explain", split_model, "--strict", code=1).err


def test_a_cluster_after_a_fallback_of_unknown_size_has_its_plan():
    def function(x):
        return tf.raw_ops.ListDiff(x=tf.reshape(x, [-1]), y=[1e9]).out * 2

    explanation = result("explain", save_function(Path("m"), function, spec(None, 3)), "--shape", "5,3")
    assert explanation["clusters"][-1]["problem"] == ""
    assert explanation["clusters"][-1]["kernels"][0]["bytes_moved"] == 2 * 15 * 4


def test_a_loop_too_long_to_unroll_is_not_offloaded_and_fails_strict(monkeypatch):
    def function(x):
        return tf.while_loop(lambda i, y: i < 300, lambda i, y: (i + 1, turned(i, y) @ x), [0, x])[1]

    monkeypatch.setattr("tfbridge.translate.control.loops.MAX_UNROLLED_NODES", 200)
    model = save_function(Path("m"), function, spec(2, 2))
    explanation = result("explain", model)
    assert (explanation["offloaded"], explanation["clusters"]) == (0, [])
    assert "limit of 200 nodes" in explanation["fallbacks"][0]["reason"]
    assert "limit of 200 nodes" in command("explain", model, "--strict", code=1).err


def test_a_refused_fusion_has_its_reason():
    def function(x):
        return x - tf.transpose(tf.reduce_sum(x, 1, keepdims=True))

    model = save_function(Path("m.safetensors"), function, spec(512, 512))
    (cluster,) = result("explain", model)["clusters"]
    assert [kernel["sources"] for kernel in cluster["kernels"]] == [[], [0]]
    (refused,) = cluster["refusals"]
    assert f"Not fused in 1 place, as {refused['reason']}" in command("explain", model).out


def test_the_ir_is_printed_after_any_pass():
    model = save_function(Path("m.safetensors"), lambda x: tf.exp(tf.transpose(tf.transpose(x))), spec(2, 3))
    assert command("explain", model, "--ir", "translate").out.count("= Transpose") == 2
    assert "= Transpose" not in command("explain", model, "--ir", "simplify").out
    stages = [stage["after"] for stage in result("explain", model, "--ir", "all")["clusters"][0]["ir"]]
    assert stages == ["translate", *(step.__name__ for step in pipeline(None))]
    assert "Did you mean simplify?" in refusal("explain", model, "--ir", "simplyfy", code=2)


def test_the_precision_is_stated(bundle):
    assert "Precision: products in float16" in command("explain", bundle, "--precision", "float16").out


def test_a_cluster_that_would_not_pay_says_so(bundle):
    assert "trip to the GPU" in result("explain", bundle, "--offload", "profitable")["clusters"][0]["problem"]


def test_the_page_draws_kernels_clusters_and_fallbacks(split_model):
    command("explain", split_model, "--html", "page.html")
    page = Page("page.html")
    assert page.attributes.count(("class", "cluster")) == 2
    x, first, second, bessel, output = range(5)
    assert page.edges == {(x, first), (first, bessel), (bessel, second), (x, second), (second, output)}
    assert "TensorFlow runs it: tfbridge has no translator for BesselJ0." in page.texts["p"]
    assert not {"src", "href", "xlink:href"} & {name for name, _ in page.attributes}


@pytest.mark.parametrize(
    "shared",
    [lambda x: x, lambda x: x * 2, lambda x: tf.reshape(x, [512, 512]), tf.transpose, tf.stop_gradient],
    ids=["input", "recomputed", "reshaped", "transposed", "passed_on"],
)
def test_each_reader_of_an_input_has_its_edge(shared):
    def function(x):
        y = shared(x)
        return y - tf.transpose(tf.reduce_sum(y, 1, keepdims=True))

    command("explain", save_function(Path("m.safetensors"), function, spec(512, 512)), "--html", "page.html")
    x, total, difference, output = range(4)
    assert Page("page.html").edges == {(x, total), (x, difference), (total, difference), (difference, output)}


def test_the_steps_of_a_loop_share_a_box():
    def function(x, kernel):
        return tf.while_loop(lambda i, _: i < 20, lambda i, x: (i + 1, tf.tanh(x @ kernel)), (0, x))[1]

    model = save_function(Path("m"), function, spec(8, 32), kernel=np.eye(32, dtype=np.float32))
    assert len(result("explain", model, "--html", "page.html")["clusters"][0]["kernels"]) == 20
    page = Page("page.html")
    boxes = page.attributes.count(("class", "node"))
    assert boxes <= 5
    assert {box for edge in page.edges for box in edge} == set(range(boxes))


@pytest.mark.parametrize("name", ["</script><img src=x>", '<b>a</b>"] \\N &lt; $title', "[red]é\x1b[2J\n"])
def test_names_stay_text(name):
    node = TFNode(name, "Neg", (Ref("x"),), {"T": F32})
    subgraph = Subgraph((Port("x", F32, (2,)),), (node,), (Ref(name),))
    bundles.write("m.safetensors", bundles.Contents(subgraph, (name,), {name: 0}, {}))
    assert tfbridge.load("m.safetensors")([1, 2])[name].tolist() == [-1, -2]
    shown = name.replace("\x1b", "\\x1b").strip()
    text = command("explain", "m.safetensors", "--html", "page.html").out
    assert text.count(shown) == 3 and "\x1b" not in text
    page = Page("page.html")
    assert page.tags.count("script") == 1 and "img" not in page.tags
    assert shown in page.texts["td"]
    assert shown in page.texts["text"]


def test_html_says_what_it_lacks(bundle):
    assert "the folder absent does not exist" in refusal("explain", bundle, "--html", "absent/page.html")
    assert "is the model itself" in refusal("explain", bundle, "--html", bundle)
