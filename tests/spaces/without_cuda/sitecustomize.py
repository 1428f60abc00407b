"""All that the tests change in `spaces`: its worker neither starts CUDA nor moves weights to it."""

import os
import sys


def skip_cuda():
    if patches := sys.modules.get("spaces.zero.torch"):
        patches.init = patches.move = lambda *arguments, **options: None


os.register_at_fork(after_in_child=skip_cuda)
