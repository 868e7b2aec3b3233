"""The adviser: which columns look harmless beside fuzzed positions. It is best effort, and no proof rests on it.

Start reading at `advice`.
"""

from geodp.screen import reasons
from geodp.screen.advice import ColumnViews, advise

__all__ = ["ColumnViews", "advise", "reasons"]
