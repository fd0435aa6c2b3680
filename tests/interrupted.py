"""A run that is killed while it writes. Importable, so that a fork server can preload it."""

import itertools
import os
import signal

from cogo_runtime.api import evaluate


def run_until_write(last, options):
    writes = itertools.count(1)

    def die_before_the_rename(descriptor):
        if next(writes) == last:
            os.ftruncate(descriptor, 10)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = die_before_the_rename
    evaluate(**options)
