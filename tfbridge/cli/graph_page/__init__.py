"""One self-contained page that shows a model as its kernels, clusters and fallbacks."""

from tfbridge.cli.graph_page.drawing import require_graphviz
from tfbridge.cli.graph_page.page import write_page

__all__ = ["require_graphviz", "write_page"]
