"""From a robot's description to a verified reinforcement-learning controller.

Names load on first use, so that `surefoot.runtime` needs neither JAX nor MuJoCo.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
