"""One self-contained page that shows a model as its kernels, clusters and fallbacks."""

from tfbridge.cli.graph_page.page import write_page

__all__ = ["write_page"]
