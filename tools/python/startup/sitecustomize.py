"""`opsbuild run` puts this folder first on PYTHONPATH, so that every Python in its command starts the hook.

That hides any other sitecustomize, such as the one with which pip isolates a build, so this file runs that one too.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _this
    if "sitecustomize" not in str(error):
        raise
finally:
    if sys.hexversion >= 0x03080000:
        __import__("_opsbuild_hook")
