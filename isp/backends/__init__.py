"""The backends that run the conversions, and the dispatcher that chooses among them."""

from isp.backends.dispatch import Selection, record_selections, use_backend

__all__ = ["Selection", "record_selections", "use_backend"]
