"""What plugins need besides the names of `udvla_bench`. They are listed in `toolkit.pyi`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("udvla_bench", __file__)
